-- Shared by acquire.lua and release.lua, which include it where there
-- may be a line, so that a free lock does not pay for building the function.

-- Returns the waiter whose turn it is, dropping those ahead who stopped asking.
local function first(line, places, now)
  while true do
    local waiter = redis.call('ZRANGE', line, 0, 0)[1]
    if not waiter or (tonumber(redis.call('ZSCORE', places, waiter)) or 0) > now then
      return waiter
    end
    redis.call('ZREM', line, waiter)
    redis.call('ZREM', places, waiter)
  end
end
