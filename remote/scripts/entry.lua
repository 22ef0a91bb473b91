-- Writing entries. Their header is laid out in entry.go.

local function bin(n)
  local f = n % 256; n = (n - f) / 256
  local e = n % 256; n = (n - e) / 256
  local d = n % 256; n = (n - d) / 256
  local c = n % 256; n = (n - c) / 256
  local b = n % 256
  return string.char((n - b) / 256, b, c, d, e, f)
end

-- A call that lands after its caller has given up must take no lease, which
-- nobody would hold.
local function abandoned()
  local deadline = tonumber(match(ARGV[2], '^%d+ %d+ (%d+)'))
  return deadline > 0 and now > deadline
end

local function isEntry(v)
  return type(v) == 'string' and #v >= HEADER and sub(v, 1, 3) == 'tc1'
end

-- An entry with no value. It holds a lease, a settle time, or both.
local function blank(fingerprint, lease, since, settle)
  return 'tc1' .. fingerprint .. epoch .. lease .. '\0\0n' .. ZERO .. bin(since) ..
    ZERO .. ZERO .. ZERO .. (settle == 0 and ZERO or bin(settle)) .. ZERO .. '\0\0\0\0'
end

-- Leaves nothing of a key but its settle time, if that is still to come.
local function erase(key, settle)
  if settle <= now then return call('DEL', key) end
  call('SET', key, blank(ZERO8, ZERO .. ZERO8 .. ZERO, 0, settle), 'PX', format('%d', settle - now))
end
