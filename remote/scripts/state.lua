-- The start of every script that uses the log. It reads the partition's
-- position, and goes no further if Redis lacks a record that the caller knows of.
--
-- KEYS[1]  the partition's state
-- ARGV[1]  the positions that the caller knows of, each "epoch seq nonce"
-- ARGV[2]  the caller's writer slot, and the end of its registration or 0

local call, try = redis.call, redis.pcall
local format, match, sub, max = string.format, string.match, string.sub, math.max

local state = KEYS[1]
local partition = match(state, '{(%d+)}')
local clock = call('TIME')
local micros = clock[1] * 1000000 + clock[2]
local now = math.floor(micros / 1000) -- an integer under Lua 5.4 too

-- A write that changes nothing. A replica refuses it, and on a full server it
-- lets the writes after it through.
local probe = try('HDEL', state, '-')
if type(probe) == 'table' and not string.find(probe.err, 'WRONGTYPE') then return probe end
local log = type(probe) == 'table' and {''} or call('HMGET', state, 'head', 'first', 'bytes', 'pace', 'settle', 'strict')
local head, first, bytes, latestSettle, strict = log[1], log[2], log[3] or 0, log[5], log[6]
local epoch, seq, nonce = match(head or '', '^(' .. string.rep('%d', 16) .. ') (%d+) (%S+)$')
seq = epoch and tonumber(seq)

-- Every reply starts with the position, the time, and "WHAT error" if something
-- went wrong without failing the script.
local reply = {head, now, head and not epoch and 'STATE its position cannot be read' or ''}

-- A message to many subscribers keeps the partition busy for a time. While too
-- much of that has piled up, records are held, and the next message carries them.
local sent, held, busy = match(log[4] or '', '^(%d+) (%d+) (%d+)$')
sent, held, busy = tonumber(sent), tonumber(held), held and tonumber(held) == seq and busy - micros or 0
if busy < 0 or busy > BURST_US + 2 * PAUSE_US then busy = 0 end

local function publish(message)
  local parts = {message}
  for at = (sent or seq) + 1, math.min(held or 0, seq - 1) do
    local record = call('HGET', state, format('l:%d', at)) or ''
    parts[#parts + 1] = format('K%d::', #record + 1) .. record
  end
  -- A refused PUBLISH must not fail the script: the log carries the news too.
  local count = try('PUBLISH', match(state, '^tc:[^:]*:') .. 'feed', table.concat(parts))
  if type(count) == 'table' then reply[3], count = 'PUBLISH ' .. count.err, 0 end
  if count > FEW then
    local pause = math.min((count - FEW) * DELIVERY_US * (partition == '0' and 1 or PARTITIONS), PAUSE_US) * (#parts > MANY and 2 or 1)
    call('HSET', state, 'pace', format('%d %d %d', seq, seq, micros + math.min(busy, BURST_US) + pause))
  elseif sent then
    call('HDEL', state, 'pace')
  end
  sent, held, busy = nil, nil, 0
end

-- Moves the position on by one record, which is logged and published. It sets further fields too.
local function append(newNonce, flag, items, ...)
  seq = seq + 1
  local at = format('%d', seq)
  head = epoch .. ' ' .. at .. ' ' .. newNonce
  local message = 'i1 ' .. partition .. ' ' .. head .. ' ' .. nonce .. ' ' .. flag .. '\n' .. items
  nonce, reply[1], first, bytes = newNonce, head, first or at, bytes + #message + RECORD_OVERHEAD
  while bytes > LOG_BYTES and tonumber(first) < seq do
    bytes = bytes - call('HSTRLEN', state, 'l:' .. first) - RECORD_OVERHEAD
    call('HDEL', state, 'l:' .. first, 'n:' .. first)
    first = format('%d', first + 1)
  end
  call('HSET', state, 'head', head, 'l:' .. at, message, 'n:' .. at, nonce, 'first', first, 'bytes', format('%d', bytes), ...)
  if busy <= BURST_US or flag == 'a' or items == '' then return publish(message) end
  call('HSET', state, 'pace', format('%d %d %d', sent, seq, micros + busy))
end

-- Begins an epoch after newest, which makes every entry of the partition a miss.
local function turn(newest)
  epoch = format('%016d', max(newest + 1, micros))
  append(format('e%d', micros), '-', '', 'born', format('%d', now), 'blind', format('%d', now))
end

if ARGV[1] ~= head or not epoch then
  local newest = '0'
  for knownEpoch, knownSeq, knownNonce in string.gmatch(ARGV[1], '(%d+) (%d+) (%S+)') do
    if epoch and call('HGET', state, 'n:' .. knownSeq) ~= knownNonce then return {} end
    if knownEpoch > newest then newest = knownEpoch end
  end
  if not epoch then
    call('DEL', state)
    seq, nonce, first, bytes, sent, held, latestSettle, strict = 0, '-', nil, 0, nil, nil, nil, nil
    turn(newest)
  end
end
