-- Every script starts here. It reads the partition's position and makes sure
-- that Redis has not gone back in time.
--
-- KEYS[1]  the partition's state
-- ARGV[1]  the positions that the caller knows of, each "epoch seq nonce"
-- ARGV[2]  numbers: the caller's writer slot, the seq of its last write, the
--          time by which it has given up on this call or 0, the end of its
--          registration or 0, and the age in milliseconds of each position

local try = redis.pcall
local byte, char, format, match, sub = string.byte, string.char, string.format, string.match, string.sub
local floor, max = math.floor, math.max

-- Before version 7.2, Redis does not say which command an ACL refused a script.
local denial = ''
local function denied(command, result)
  for _, words in ipairs({'NOPERM', 'ACL', "script can't"}) do
    if string.find(result.err, words, 1, true) then
      denial = 'denied ' .. command .. ': ' .. result.err
      return true
    end
  end
end

local function call(command, ...)
  local result = try(command, ...)
  if type(result) ~= 'table' or not result.err then return result end
  if denied(command, result) then error(denial, 0) end
  return redis.call(command, ...) -- fails again, in the words that clients know
end

local STATE = KEYS[1]
local clock = call('TIME')
local now = clock[1] * 1000 + floor(clock[2] / 1000)
local head, epoch, seq, nonce

-- A write that changes nothing. A read-only server refuses it, and on a full
-- server it lets the writes after it through.
local function beginWriting()
  call('HDEL', STATE, '-')
end

-- A refused PUBLISH must not fail the script: the log carries the news too.
local function publish(message)
  local result = try('PUBLISH', match(STATE, '^tc:[^:]*:') .. 'feed', message)
  if type(result) == 'table' then denied('PUBLISH', result) end
end

-- Moves the position on by one record, which is logged and published.
local function append(newNonce, flag, items)
  local LOG_BYTES, RECORD_OVERHEAD = 2097152, 64
  seq = seq + 1
  head = format('%s %d %s', epoch, seq, newNonce)
  local message = format('i1 %s %s %s %s\n', match(STATE, '{(%d+)}'), head, nonce, flag) .. items
  nonce = newNonce
  local log = call('HMGET', STATE, 'first', 'bytes')
  local first, bytes = tonumber(log[1] or seq), tonumber(log[2] or 0) + #message + RECORD_OVERHEAD
  while bytes > LOG_BYTES and first < seq do
    local oldest = format('l:%d', first)
    bytes = bytes - call('HSTRLEN', STATE, oldest) - RECORD_OVERHEAD
    call('HDEL', STATE, oldest)
    first = first + 1
  end
  call('HSET', STATE, 'head', head, format('l:%d', seq), message,
    'first', format('%d', first), 'bytes', format('%d', bytes))
  publish(message)
end

-- Reports whether the log holds this record.
local function logged(atSeq, atNonce)
  if atSeq == seq then return atNonce == nonce end
  local record = call('HGET', STATE, format('l:%d', atSeq))
  return record and match(record, '^%S+ %S+ %S+ %S+ (%S+)') == atNonce
end

head = try('HGET', STATE, 'head')
if type(head) == 'table' and not string.find(head.err, 'WRONGTYPE') then head = call('HGET', STATE, 'head') end
if type(head) == 'string' then
  epoch, seq, nonce = match(head, '^(%d+) (%d+) (%S+)$')
  seq = epoch and tonumber(seq)
end

if not epoch or ARGV[1] ~= head then
  local slot, lastWrite, ages = match(ARGV[2], '^(%d+) (%d+) %d+ %d+(.*)')
  local current = tonumber(epoch or 0)
  local lost, newest = not epoch, current
  for knownEpoch, knownSeq, knownNonce in string.gmatch(ARGV[1], '(%d+) (%d+) (%S+)') do
    local age
    age, ages = match(ages, '^ (%d+)(.*)')
    knownEpoch, knownSeq = tonumber(knownEpoch), tonumber(knownSeq)
    newest = max(newest, knownEpoch)
    if not lost and not logged(knownSeq, knownNonce) then
      local state = call('HMGET', STATE, 'first', 'born', 'w:' .. slot)
      if knownEpoch < current then
        -- A turn already covers what the caller knew before it, but not what a
        -- former master took afterwards.
        lost = now - tonumber(state[2] or 0) > tonumber(age) + 1
      elseif knownEpoch == current and knownSeq < tonumber(state[1] or 0) then
        -- The record was trimmed. The caller's own writes can still be checked.
        lost = tonumber(state[3] or 0) < tonumber(lastWrite)
      else
        lost = true
      end
    end
  end
  if lost then
    if epoch then
      beginWriting()
    else
      call('DEL', STATE)
      seq, nonce = 0, '-'
    end
    local micros = clock[1] * 1000000 + clock[2]
    epoch = format('%016d', max(newest + 1, micros))
    append(format('e%d', micros), '-', '')
    call('HSET', STATE, 'born', format('%d', now), 'blind', format('%d', now))
  end
end

-- Every reply starts with the same three items, which answer fills in.
local reply = {'', 0, ''}
local function answer()
  reply[1], reply[2], reply[3] = head, now, denial
  return reply
end
