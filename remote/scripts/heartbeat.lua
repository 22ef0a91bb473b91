-- Returns the records after a position, and registers the caller as a peer
-- while any cache of the namespace waits for peers.
--
-- ARGV[3]  the position that the caller has applied
-- ARGV[4]  the caller's id
-- ARGV[5]  how long its registration lasts in milliseconds; 0 ends it
-- ARGV[6]  its caches that wait for peers, separated by spaces
-- ARGV[7]  'cluster' if it spreads the namespace over several partitions
-- ARGV[8]  the size in bytes past which no further record is returned
--
-- The reply goes on with all caches that wait for peers, then 1 if the log
-- reaches back to the position and 0 if not, then the records.

local MARK_MS = 60000
local applied, id, lifetime = ARGV[3], ARGV[4], tonumber(ARGV[5])

-- A replica must not confirm anything, and it refuses this.
beginWriting()

-- Partition 0 belongs to both layouts. A one-shard Cluster accepts a plain
-- client too, whose invalidations would miss the other partitions' entries.
if string.find(STATE, '{0}', 1, true) then
  local spreadUntil = tonumber(call('HGET', STATE, 'spread') or 0)
  if ARGV[7] ~= 'cluster' and spreadUntil > now then
    return redis.error_reply('ERR other nodes use this namespace through a Cluster client; use redis.NewClusterClient here too')
  elseif ARGV[7] == 'cluster' and spreadUntil < now + MARK_MS / 2 then
    call('HSET', STATE, 'spread', format('%d', now + MARK_MS))
  end
end

-- A cache stays strict for a while after the last node with the option has
-- gone. The list is rewritten only when it is half that old.
local function strictCaches()
  local stored = call('HGET', STATE, 'strict')
  local ends, names, changed = {}, {}, false
  for name, time in string.gmatch(stored or '', '(%S+) (%d+)') do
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
    call('HDEL', STATE, 'strict')
  elseif changed then
    call('HSET', STATE, 'strict', table.concat(fields, ' '))
    if not stored then call('HSET', STATE, 'blind', format('%d', now)) end
  end
  return table.concat(names, ' ')
end

-- A peer that joins also clears out those that have lapsed.
local function register()
  checkRegister(id)
  if call('HSET', STATE, 'p:' .. id, format('%d %d', now + lifetime, lifetime)) == 0 then return end
  local peers = {id}
  for peer in string.gmatch(call('HGET', STATE, 'peers') or '', '%S+') do
    if registrationEnd(peer) < now then
      call('HDEL', STATE, 'p:' .. peer)
    elseif peer ~= id then
      peers[#peers + 1] = peer
    end
  end
  call('HSET', STATE, 'peers', table.concat(peers, ' '))
end

reply[4], reply[5] = strictCaches(), 1
if lifetime == 0 then
  call('HDEL', STATE, 'p:' .. id)
elseif reply[4] ~= '' then
  register()
end

if applied ~= head then
  local appliedEpoch, appliedSeq, appliedNonce = match(applied, '^(%d+) (%d+) (%S+)$')
  if appliedEpoch == epoch and logged(tonumber(appliedSeq), appliedNonce) then
    local room = tonumber(ARGV[8])
    for at = appliedSeq + 1, seq do
      if room <= 0 then break end
      local record = call('HGET', STATE, format('l:%d', at)) or ''
      reply[#reply + 1], room = record, room - #record
    end
  else
    reply[5] = 0
  end
end
return answer()
