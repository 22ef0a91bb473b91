-- Removes the token as holder and as waiter, and wakes whoever is next.
-- Returns 1 if the token held the lock. A full server lets a script that has
-- begun with a delete run to its end.
local holder, line, places, gone = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local token, channelPrefix, goneMs = ARGV[1], ARGV[2], ARGV[3]

local owner = redis.call('GET', holder)
if owner == token then
  redis.call('DEL', holder)
end
if gone then
  redis.call('DEL', gone)
  redis.call('SET', gone, '', 'PX', goneMs)
end
if redis.call('EXISTS', line) == 1 then
  redis.call('ZREM', line, token)
  redis.call('ZREM', places, token)
  local time = redis.call('TIME')
  local waiter = (owner == token or not owner) and first(line, places, time[1] * 1000000 + time[2])
  if waiter then
    -- If the ACL forbids this, the waiter's timer serves instead.
    redis.pcall('PUBLISH', channelPrefix .. string.match(waiter, '^[^.]*'), waiter)
  end
end
return owner == token and 1 or 0
