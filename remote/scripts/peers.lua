-- The register of nodes that writers wait for under WaitForPeers. A
-- registration is "end lifetime". The field 'blind' is the last moment at which
-- a node may have served without being registered.

-- Returns when a peer's registration ends. One that seems to last longer than
-- its lifetime was written by another clock, and gets one more term by this one.
local function registrationEnd(peer)
  local ends, lifetime = match(call('HGET', state, 'p:' .. peer) or '0 0', '^(%d+) (%d+)$')
  ends = tonumber(ends)
  if ends > now + lifetime then
    ends = now + lifetime
    call('HSET', state, 'p:' .. peer, format('%d %s', ends, lifetime))
  end
  return ends
end

-- If the caller's own registration is not what it was told, an old snapshot or a
-- jump of the clock has cut the others' short too.
local function checkRegister(caller)
  local told = tonumber(match(ARGV[2], ' (%d+)'))
  if told > 0 and (told < now or registrationEnd(caller) < told) then
    call('HSET', state, 'blind', format('%d', now))
  end
end
