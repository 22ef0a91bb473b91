-- Starts the lease anew and returns 1, if the token still holds the lock.
local holder, token, leaseMs = KEYS[1], ARGV[1], ARGV[2]
if redis.call('GET', holder) == token then
  return redis.call('PEXPIRE', holder, leaseMs)
end
return 0
