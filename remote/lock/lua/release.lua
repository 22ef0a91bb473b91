-- Removes the token as holder and as waiter, and wakes whoever is next.
-- Returns 1 if the token held the lock. A full server lets a script that has
-- begun with a delete run to its end.
local call = redis.call
local holder, line, places, gone = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local token, channelPrefix, goneMs = ARGV[1], ARGV[2], ARGV[3]

local owner = call('GET', holder)
if owner == token then
  call('DEL', holder)
end
if gone then
  call('DEL', gone)
  call('SET', gone, '', 'PX', goneMs)
end
if call('EXISTS', line) == 1 then
  --include line
  call('ZREM', line, token)
  call('ZREM', places, token)
  local time = call('TIME')
  local waiter = (owner == token or not owner) and first(line, places, time[1] * 1000000 + time[2])
  if waiter then
    -- If the ACL forbids this, the waiter's timer serves instead.
    redis.pcall('PUBLISH', channelPrefix .. string.match(waiter, '^[^.]*'), waiter)
  end
end
return owner == token and 1 or 0
