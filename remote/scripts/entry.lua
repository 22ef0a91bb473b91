-- The entry header, whose layout entry.go repeats with offsets one lower, and
-- the records that fence entries by tag or cache.

local EPOCH, LEASE_STAMP, TOKEN, LEASE_UNTIL, WAITED, FAILURES = 12, 28, 34, 42, 48, 49
local KIND, STAMP, SINCE, FRESH, KEEP, REFRESH, SETTLE, TAG_BYTES = 50, 51, 57, 63, 69, 75, 81, 87
local HEADER = 96
local KIND_NONE = 110
-- A lease keeps others waiting for LEASE_MS. Its key stays longer, so that a
-- holder who is late can still fill if nobody has taken over.
local LEASE_MS, LEASE_KEY_MS, LEASE_KEY_TEXT = 3000, 30000, '30000'
local FOREVER = 281474976710655
local ZERO = '\0\0\0\0\0\0'
local ZERO8 = '\0\0\0\0\0\0\0\0'

local function u48(s, at)
  local a, b, c, d, e, f = byte(s, at, at + 5)
  return ((((a * 256 + b) * 256 + c) * 256 + d) * 256 + e) * 256 + f
end

local function bin(n)
  local high, low = floor(n / 16777216), n % 16777216
  return char(floor(high / 65536), floor(high / 256) % 256, high % 256,
    floor(low / 65536), floor(low / 256) % 256, low % 256)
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
    ZERO .. ZERO .. ZERO .. bin(settle) .. ZERO .. '\0\0\0\0'
end

-- Leaves nothing of a key but its settle time, if that is still to come.
local function erase(key, settle)
  if settle <= now then return call('DEL', key) end
  call('SET', key, blank(ZERO8, ZERO .. ZERO8 .. ZERO, 0, settle), 'PX', format('%d', settle - now))
end

-- A fence is {seq, settle} of the last invalidation of a tag or a cache.
local NO_FENCE = {0, 0}
local fences = {}
local function fence(field)
  local found = fences[field]
  if not found then
    local stored = call('HGET', STATE, field)
    found = stored and {u48(stored, 1), u48(stored, 7)} or NO_FENCE
    fences[field] = found
  end
  return found
end

-- Reports whether entry v has passed the fence of its cache and those of its
-- tags, and the first of their settle times that is still to come, or 0. If a
-- settle time has ended the entry, that comes third.
local function judge(v, cleared)
  local tagBytes = u48(v, TAG_BYTES)
  if cleared == NO_FENCE and tagBytes == 0 then return true, 0 end
  if HEADER + tagBytes > #v then return false, 0 end
  local against, at = {cleared}, HEADER + 1
  if tagBytes > 0 then against[2] = fence('a:') end
  while at < HEADER + tagBytes do
    local high, low = byte(v, at, at + 1)
    local after = at + 2 + high * 256 + low
    against[#against + 1] = fence('t:' .. sub(v, at + 2, after - 1))
    at = after
  end
  local stamp, since = u48(v, STAMP), u48(v, SINCE)
  local passed, settle, ended = true, 0, nil
  for i = 1, #against do
    local fenceSeq, fenceSettle = against[i][1], against[i][2]
    if stamp < fenceSeq then
      passed = false
    elseif since < fenceSettle and fenceSettle <= now then
      passed, ended = false, math.min(ended or now, fenceSettle)
    end
    if fenceSettle > now and (settle == 0 or fenceSettle < settle) then settle = fenceSettle end
  end
  return passed, settle, ended
end
