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

--include state
--include write
--include peers

local applied, id, lifetime = ARGV[3], ARGV[4], tonumber(ARGV[5])

-- A replica must not confirm anything, and it refuses this.
beginWriting()

-- Partition 0 belongs to both layouts. A one-shard Cluster accepts a plain
-- client too, whose invalidations would miss the other partitions' entries.
if string.find(state, '{0}', 1, true) then
  local spreadUntil = tonumber(call('HGET', state, 'spread') or 0)
  if ARGV[7] ~= 'cluster' and spreadUntil > now then
    return redis.error_reply('ERR other nodes use this namespace through a Cluster client; use redis.NewClusterClient here too')
  elseif ARGV[7] == 'cluster' and spreadUntil < now + MARK_MS / 2 then
    call('HSET', state, 'spread', format('%d', now + MARK_MS))
  end
end

-- A cache stays strict for a while after the last node with the option has
-- gone. The list is rewritten only when it is half that old.
local function strictCaches()
  local stored = call('HGET', state, 'strict')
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
    call('HDEL', state, 'strict')
  elseif changed then
    call('HSET', state, 'strict', table.concat(fields, ' '))
    if not stored then call('HSET', state, 'blind', format('%d', now)) end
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

reply[4], reply[5] = strictCaches(), 1
if lifetime == 0 then
  call('HDEL', state, 'p:' .. id)
elseif reply[4] ~= '' then
  register()
end

if applied ~= head then
  local appliedEpoch, appliedSeq, appliedNonce = match(applied, '^(%d+) (%d+) (%S+)$')
  if appliedEpoch == epoch and call('HGET', state, 'n:' .. appliedSeq) == appliedNonce then
    local room = tonumber(ARGV[8])
    for at = appliedSeq + 1, seq do
      if room <= 0 then break end
      local record = call('HGET', state, format('l:%d', at)) or ''
      reply[#reply + 1], room = record, room - #record
    end
  else
    reply[5] = 0
  end
end
return reply
