-- Returns the records after a position, and registers the caller as a peer
-- while any cache of the namespace waits for peers.
--
-- ARGV[3]  the position that the caller has applied
-- ARGV[4]  the caller's id
-- ARGV[5]  how long its registration lasts in milliseconds; 0 ends it
-- ARGV[6]  its caches that wait for peers, separated by spaces
-- ARGV[7]  in partition 0 the caller's layout, 'single' or 'spread'; else ''
-- ARGV[8]  the size in bytes past which no further record is returned
-- ARGV[9]  the caches to list as in use, each after a space, or ''
-- ARGV[10] an epoch whose state the caller has found damaged, or ''
-- ARGV[11] how old a state with no layout must be for the caller to claim it
--
-- The reply goes on with all caches that wait for peers, then 1 if the log
-- reaches back to the position and 0 if not, then 1 if the layout has just
-- changed and 0 if not, then the number of the last record that the caller needs,
-- then the records. If the log does not reach back, there are three fields of
-- the state in their place: 'tags', 'tagged' and 'a:'.

-- Of the nodes that find the same damage, only the first starts again.
if ARGV[10] ~= '' and string.sub(tostring(redis.pcall('HGET', KEYS[1], 'head')), 1, 16) <= ARGV[10] then
  redis.call('DEL', KEYS[1])
end

--include state
--include peers

local applied, id, lifetime = ARGV[3], ARGV[4], tonumber(ARGV[5])

-- Partition 0 belongs to both layouts, and the one in use keeps a mark there.
-- Builds that know only the mark 'spread' set it regardless, so it prevails.
local changedLayout = 0
if ARGV[7] ~= '' then
  local other = ARGV[7] == 'single' and 'spread' or 'single'
  local marks = call('HMGET', state, ARGV[7], other, 'born')
  local ours, theirs = tonumber(marks[1] or 0), tonumber(marks[2] or 0)
  local tooSoon = ARGV[11] ~= '0' and ours + theirs == 0 and now - (marks[3] or 0) < tonumber(ARGV[11])
  if tooSoon or theirs > now and (other == 'spread' or ours <= now) then return redis.error_reply('LAYOUT ' .. other) end
  if theirs > 0 and theirs <= now then
    -- What is left of our layout's last use has missed invalidations.
    turn(epoch)
    call('HDEL', state, other)
    changedLayout = 1
  end
  if ours < now + MARK_MS / 2 then call('HSET', state, ARGV[7], format('%d', now + MARK_MS)) end
end

-- The list lets a tool tell a cache from a typing error. It is '*' once it is too long.
if ARGV[9] ~= '' then
  local stored = call('HGET', state, 'caches') or ''
  local listed, added = {}, {stored}
  for name in string.gmatch(stored, ' %S+') do listed[name] = true end
  for name in string.gmatch(ARGV[9], ' %S+') do
    if not listed[name] then added[#added + 1] = name end
  end
  if #added > 1 and stored ~= '*' then
    added = table.concat(added)
    call('HSET', state, 'caches', #added > NAMES_BYTES and '*' or added)
  end
end

-- A cache stays strict for a while after the last node with the option has
-- gone. The list is rewritten only when it is half that old.
local function strictCaches()
  local ends, names, changed = {}, {}, false
  for name, time in string.gmatch(strict or '', '(%S+) (%d+)') do
    if tonumber(time) > now then ends[name] = tonumber(time) else changed = true end
  end
  for name in string.gmatch(ARGV[6], '%S+') do
    if (ends[name] or 0) < now + MARK_MS / 2 then ends[name], changed = now + MARK_MS, true end
  end
  local fields = {}
  for name, time in pairs(ends) do
    names[#names + 1], fields[#fields + 1] = name, format('%s %d', name, time)
  end
  if changed and #names == 0 then
    call('HDEL', state, 'strict')
  elseif changed then
    call('HSET', state, 'strict', table.concat(fields, ' '))
    if not strict then call('HSET', state, 'blind', format('%d', now)) end
  end
  return table.concat(names, ' ')
end

-- A peer that joins also clears out those that have lapsed.
local function register()
  checkRegister(id)
  if call('HSET', state, 'p:' .. id, format('%d %d', now + lifetime, lifetime)) == 0 then return end
  local peers = {id}
  for peer in string.gmatch(call('HGET', state, 'peers') or '', '%S+') do
    if registrationEnd(peer) < now then
      call('HDEL', state, 'p:' .. peer)
    elseif peer ~= id then
      peers[#peers + 1] = peer
    end
  end
  call('HSET', state, 'peers', table.concat(peers, ' '))
end

reply[4], reply[5], reply[6] = strictCaches(), 1, changedLayout
if lifetime == 0 then
  call('HDEL', state, 'p:' .. id)
elseif reply[4] ~= '' then
  register()
end

if sent and sent < held and busy <= BURST_US then publish(call('HGET', state, format('l:%d', seq)) or '') end
-- Records that are still held are younger than the longest pause. A caller that can spare that much waits for their message.
reply[7] = sent and sent < held and lifetime * 1000 >= 20 * PAUSE_US and sent or seq

if applied ~= head then
  local appliedEpoch, appliedSeq, appliedNonce = match(applied, '^(%d+) (%d+) (%S+)$')
  if appliedEpoch == epoch and call('HGET', state, 'n:' .. appliedSeq) == appliedNonce then
    local room, fields = tonumber(ARGV[8]), {}
    for at = appliedSeq + 1, math.min(reply[7], appliedSeq + BEAT_RECORDS) do fields[#fields + 1] = format('l:%d', at) end
    for _, record in ipairs(#fields > 0 and call('HMGET', state, unpack(fields)) or {}) do
      if room > 0 then reply[#reply + 1], room = record or '', room - #(record or '') end
    end
  else
    local tags = call('HMGET', state, 'tags', 'tagged', 'a:')
    reply[5], reply[8], reply[9], reply[10] = 0, tags[1] or '', tags[2] or '', tags[3] or ''
  end
end
return reply
