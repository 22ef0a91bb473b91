-- Runs ahead of every script, on one shard.
-- KEYS: the state hash, the live bitmap, then the next bitmap and two scratch keys where needed.
-- ARGV[1]: the positions that the caller has seen, separated by commas.
-- ARGV[2]: the id of a discard to apply first, or ''.
-- Every reply starts with the shard's position, then 'rolled back' or ''.
local call, format = redis.call, string.format
local state, liveBits, nextBits = KEYS[1], KEYS[2], KEYS[3]
local blockBytes, historyLength = 128, 1024

-- A write that changes nothing. A replica refuses it, so stale bits are never
-- read, and a full server lets a script finish once it has begun to write.
local function requireMaster() call('HDEL', state, '') end

local fields = call('HMGET', state, 'position', 'live')
local position, live, verdict = fields[1], fields[2], ''

-- Most calls know the position already, and skip all of the following.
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

  -- Records a write. Its time tells it from a write of the same number that was undone.
  advance = function()
    count = count + 1
    position = format('%016d-%016d-%d', epoch, count, now())
    call('HSET', state, 'position', position, format('%d', count % historyLength), position)
  end

  local newEpoch = epoch
  for seen in string.gmatch(ARGV[1], '[^,]+') do
    local e, n = parse(seen)
    newEpoch = math.max(newEpoch, n > 0 and e + 1 or e)
    if position and (e > epoch or e == epoch and n > 0 and (n > count or
        count - n < historyLength and call('HGET', state, format('%d', n % historyLength)) ~= seen)) then
      verdict = 'rolled back'
    end
  end
  if not position then
    epoch, live = newEpoch, false
    position = format('%016d-%016d-0', epoch, 0)
  end

  if verdict ~= '' or ARGV[2] ~= '' and ARGV[2] ~= call('HGET', state, 'discard') then
    call('UNLINK', state, liveBits)
    epoch, count, live = math.max(newEpoch, epoch + 1, now()), 0, false
    call('HSET', state, 'discard', ARGV[2])
    advance()
  end
end
