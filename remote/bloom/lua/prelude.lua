-- Every script starts by including this. It works on one shard.
-- KEYS: the state hash, the live bitmap, then the next bitmap and two scratch keys where needed.
-- ARGV[1]: the positions that the caller has seen, separated by commas.
-- ARGV[2]: the id of a discard to apply first, or ''.
-- Every reply starts with the shard's position, then 'rolled back' or ''.
local call, format = redis.call, string.format
local state, liveBits, nextBits = KEYS[1], KEYS[2], KEYS[3]
local blockBytes = 64

-- A write that changes nothing. A replica refuses it, so stale bits are never
-- read, and a full server lets a script finish once it has begun to write.
local function requireMaster() call('HDEL', state, '') end

local fields = call('HMGET', state, 'position', 'live', 'built')
local position, live, built, verdict = fields[1], fields[2], fields[3], ''

-- Most lookups know the position already, and skip all of the following.
-- Only they come without the next bitmap's key.
local advance
if ARGV[1] ~= position or ARGV[2] ~= '' or nextBits then
  local function parse(p) return tonumber(string.sub(p, 1, 16)), tonumber(string.sub(p, 18, 33)) end
  local function now()
    local t = call('TIME')
    return t[1] * 1000000 + t[2]
  end

  -- A shard without state is at write 0 of an epoch later than any that existed.
  local epoch, count
  if position then epoch, count = parse(position) else epoch, count = now(), 0 end

  -- The history holds the last 8 digits of each write's time, which tell it from
  -- an undone write of the same number. It is a ring of pages, one to a field.
  local pages, pageWrites = 1024, 64
  local function pageOf(n) return math.floor((n - 1) / pageWrites) end
  local function placeOf(n) return format('%d', pageOf(n) % pages), (n - 1) % pageWrites * 8 end
  local function wasUndone(n, seen)
    if n > count then return true end
    if pageOf(count) - pageOf(n) >= pages then return false end
    local field, at = placeOf(n)
    return string.sub(call('HGET', state, field) or '', at + 1, at + 8) ~= string.sub(seen, -8)
  end

  -- Records a write.
  advance = function()
    count = count + 1
    position = format('%016d-%016d-%016d', epoch, count, now())
    local field, at = placeOf(count)
    local page = string.sub(call('HGET', state, field) or '', 1, at) .. string.sub(position, -8)
    call('HSET', state, 'position', position, field, page)
  end

  local newEpoch = epoch
  for seen in string.gmatch(ARGV[1], '[^,]+') do
    local e, n = parse(seen)
    newEpoch = math.max(newEpoch, n > 0 and e + 1 or e)
    if position and (e > epoch or e == epoch and n > 0 and wasUndone(n, seen)) then verdict = 'rolled back' end
  end
  if not position then
    epoch, live = newEpoch, false
    position = format('%016d-%016d-0', epoch, 0)
  end

  if verdict ~= '' or ARGV[2] ~= '' and ARGV[2] ~= call('HGET', state, 'discard') then
    call('UNLINK', state, liveBits)
    epoch, count, live, built = math.max(newEpoch, epoch + 1, now()), 0, false, false
    call('HSET', state, 'discard', ARGV[2])
    advance()
  end
end
