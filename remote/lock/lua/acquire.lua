-- Takes the lock and returns its fence. If the lock is held or it is another's
-- turn, returns minus the milliseconds left of the holder's lease, or 0.
-- Running it again with the token of the holder takes the lock again.
local call = redis.call
local holder, line, places, counter, gone = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local token, leaseMs, leastFence, placeMs = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4]
local time = call('TIME')
local now = time[1] * 1000000 + time[2]

if call('EXISTS', holder, line, gone) > 0 then
  if call('EXISTS', gone) == 1 then
    return 0
  end
  --include line
  local owner, turn = call('GET', holder), first(line, places, now)
  if owner ~= token and (owner or (turn and turn ~= token)) then
    if placeMs ~= '0' then
      local last = tonumber(call('ZRANGE', line, -1, -1, 'WITHSCORES')[2]) or 0
      call('ZADD', line, 'NX', last + 1, token)
      call('ZADD', places, string.format('%d', now + placeMs * 1000), token)
      if call('PTTL', places) < tonumber(placeMs) then
        call('PEXPIRE', places, placeMs)
        call('PEXPIRE', line, placeMs)
      end
    end
    return -math.max(call('PTTL', holder), 0)
  end
  call('ZREM', line, token)
  call('ZREM', places, token)
end

-- The clock outlives the counter, and the counter a clock that steps back.
local fence = now > leastFence and now or leastFence
local previous = tonumber(call('SET', counter, string.format('%d', fence), 'GET')) or 0
if previous >= fence then
  fence = previous + 1
  call('SET', counter, string.format('%d', fence))
end
call('SET', holder, token, 'PX', leaseMs)
return fence
