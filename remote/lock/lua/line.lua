-- Shared by acquire.lua and release.lua, which follow this text.
local holder, line, places = KEYS[1], KEYS[2], KEYS[3]
local token = ARGV[1]

-- The server's clock in microseconds.
local function clock()
  local time = redis.call('TIME')
  return time[1] * 1000000 + time[2]
end

local function leave(waiter)
  redis.call('ZREM', line, waiter)
  redis.call('ZREM', places, waiter)
end

-- Returns the waiter whose turn it is, dropping those ahead who stopped asking.
local function first(now)
  while true do
    local waiter = redis.call('ZRANGE', line, 0, 0)[1]
    if not waiter or (tonumber(redis.call('ZSCORE', places, waiter)) or 0) > now then
      return waiter
    end
    leave(waiter)
  end
end
