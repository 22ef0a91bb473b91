-- Takes the lock and returns its fence. If the lock is held or it is another's
-- turn, returns minus the milliseconds left of the holder's lease, or 0.
-- Running it again with the token of the holder takes the lock again.
local counter, gone = KEYS[4], KEYS[5]
local leaseMs, leastFence, placeMs = ARGV[2], tonumber(ARGV[3]), ARGV[4]
local now = clock()

if redis.call('EXISTS', holder, line, gone) > 0 then
  if redis.call('EXISTS', gone) == 1 then
    return 0
  end
  local owner, turn = redis.call('GET', holder), first(now)
  if owner ~= token and (owner or (turn and turn ~= token)) then
    if placeMs ~= '0' then
      local last = tonumber(redis.call('ZRANGE', line, -1, -1, 'WITHSCORES')[2]) or 0
      redis.call('ZADD', line, 'NX', last + 1, token)
      redis.call('ZADD', places, string.format('%d', now + placeMs * 1000), token)
      if redis.call('PTTL', places) < tonumber(placeMs) then
        redis.call('PEXPIRE', places, placeMs)
        redis.call('PEXPIRE', line, placeMs)
      end
    end
    return -math.max(redis.call('PTTL', holder), 0)
  end
  leave(token)
end

-- The clock outlives the counter, and the counter a clock that steps back.
local fence = math.max(now, leastFence)
local previous = tonumber(redis.call('SET', counter, string.format('%d', fence), 'GET')) or 0
if previous >= fence then
  fence = previous + 1
  redis.call('SET', counter, string.format('%d', fence))
end
redis.call('SET', holder, token, 'PX', leaseMs)
return fence
