-- Invalidates keys, tags and caches as one record of the log.
--
-- KEYS[2..]  the entries
-- ARGV[3]    the record's nonce
-- ARGV[4]    'a' to ask the peers for acknowledgements; else '-', and the caches
--            for which to ask all the same if they wait for peers
-- ARGV[5]    the record's items
-- ARGV[6..]  runs, each one of
--   k count delay -        delete keys, which settle after delay
--   l count delay header   the same, and leave this lease for a Set
--   K count settle -       the second delete of keys
--   f field delay -        raise the fence of a tag or a cache
--   F field settle -       the second delete of a tag or a cache
--
-- The reply goes on with a list: the nonce of the record before this one, and the
-- settle time that each leased key had before. If it asked for acknowledgements,
-- there follow the caches that wait for peers, the time since when peers have
-- registered, then each registered peer and the end of its registration.

--include state

local function u48(s, at)
  local a, b, c, d, e, f = string.byte(s, at, at + 5)
  return ((((a * 256 + b) * 256 + c) * 256 + d) * 256 + e) * 256 + f
end

local function bin(n)
  local bytes = {}
  for i = 6, 1, -1 do bytes[i], n = n % 256, math.floor(n / 256) end
  return string.char(unpack(bytes))
end

-- Returns the start of a key's entry, or nil if it has none.
local function header(key)
  local v = try('GETRANGE', key, '0', '95')
  if type(v) == 'table' then reply[3] = 'GETRANGE ' .. v.err end
  return type(v) == 'string' and #v == HEADER and sub(v, 1, 3) == 'tc1' and v or nil
end

-- Leaves nothing of a key but a lease, if one is given, and a settle time that is still to come.
local made = {}
local function erase(key, settle, lease)
  if settle <= now and not lease then return call('DEL', key) end
  if made.settle ~= settle or made.lease ~= lease then
    local v = lease or 'tc1' .. string.rep('\0', KIND - 4) .. 'n' .. string.rep('\0', HEADER - KIND)
    made = {settle = settle, lease = lease, life = format('%d', max(settle - now, lease and LEASE_KEY_MS or 0)),
      entry = sub(v, 1, EPOCH - 1) .. epoch .. sub(v, EPOCH + 16, SETTLE - 1) .. bin(settle) .. sub(v, SETTLE + 6)}
  end
  call('SET', key, made.entry, 'PX', made.life)
end

-- A fence is a sequence number and a settle time, and neither goes back. Tag fences take turns in a
-- ring. One that falls out is folded into the fence of all tags, so forgetting it can only cause misses.
-- A tag that is raised again keeps its turn, unless the ring has gone half way round since.
local tagCount
local function raise(field, toSeq, settle, afresh)
  local old, turn = call('HGET', state, field), ''
  if old and not afresh then
    if toSeq == 0 and u48(old, 7) >= settle then return end
    toSeq, settle = max(toSeq, u48(old, 1)), max(settle, u48(old, 7))
  end
  if sub(field, 1, 1) == 't' then
    tagCount, turn = tagCount or tonumber(call('HGET', state, 'tags') or 0), old and sub(old, 13)
    if not old or tagCount - u48(turn, 1) >= TAG_FENCES / 2 then
      tagCount = call('HINCRBY', state, 'tags', 1)
      local slot = format('r:%d', tagCount % TAG_FENCES)
      local oldest = call('HGET', state, slot)
      local stored = oldest and oldest ~= field and call('HGET', state, oldest)
      if stored and u48(stored, 13) == tagCount - TAG_FENCES then
        raise('a:', u48(stored, 1), u48(stored, 7))
        call('HDEL', state, oldest)
      end
      call('HSET', state, slot, field)
      turn = bin(tagCount)
    end
  end
  call('HSET', state, field, bin(toSeq) .. bin(settle) .. turn)
end

local flag = sub(ARGV[4], 1, 1)
latestSettle = tonumber(latestSettle or 0)
-- The writer may not have heard yet that a cache waits for peers.
for cache in string.gmatch(strict and ARGV[4] or '', ' %S+') do
  if string.find(' ' .. strict, cache .. ' ', 1, true) then flag = 'a' end
end

local k = 2
reply[4] = {nonce}
for run = 6, #ARGV, 4 do
  local kind, what, time = ARGV[run], ARGV[run + 1], tonumber(ARGV[run + 2])
  -- The second delete spares what was begun after the settle time. If that time
  -- is not the recent past, it is overdue or by another clock, and spares nothing.
  local cutoff = time <= now and now - time < 1000 and time or now
  if kind == 'f' then
    raise(what, seq + 1, now + time)
  elseif kind == 'F' then
    -- If the clock has gone back, the settle time would come far too late.
    raise(what, time > now and seq + 1 or 0, cutoff, time > now)
  elseif kind == 'K' then
    for i = k, call('EXISTS', unpack(KEYS, k, k + what - 1)) > 0 and k + what - 1 or 0 do
      local old = header(KEYS[i])
      if not old or u48(old, SINCE) < cutoff then erase(KEYS[i], old and u48(old, SETTLE) or 0) end
    end
    k = k + what
  else
    for i = k, k + what - 1 do
      -- Only after a write with a longer delay can a key have a later settle time to keep.
      local old = (kind == 'l' or now + time < latestSettle) and header(KEYS[i])
      local oldSettle = old and u48(old, SETTLE) or 0
      erase(KEYS[i], max(now + time, oldSettle), kind == 'l' and ARGV[run + 3] or nil)
      if kind == 'l' then table.insert(reply[4], oldSettle) end
    end
    k, latestSettle = k + what, max(latestSettle, now + time)
  end
end
if tagCount then call('HSET', state, 'tagged', format('%d %d', tagCount, seq + 1)) end
append(ARGV[3], flag, ARGV[5], 'settle', format('%d', latestSettle), 'w:' .. match(ARGV[2], '^%d*'), format('%d', seq + 1))

if flag == 'a' then
  --include peers
  checkRegister(sub(ARGV[3], 1, 12))
  local register = call('HMGET', state, 'blind', 'peers')
  local lapsed = {}
  reply[5], reply[6] = strict or '', strict and tonumber(register[1]) or now
  for peer in string.gmatch(register[2] or '', '%S+') do
    local ends = registrationEnd(peer)
    if ends >= now then
      reply[#reply + 1] = peer
      reply[#reply + 1] = ends
    elseif ends > 0 then
      lapsed[#lapsed + 1] = 'p:' .. peer
    end
  end
  -- A register in which everyone has lapsed may be an old snapshot's, and a time
  -- in the future is another clock's.
  if (#reply == 6 and #lapsed > 0) or reply[6] > now then
    reply[6] = now
    call('HSET', state, 'blind', format('%d', now))
    call('HDEL', state, '-', unpack(lapsed))
  end
end
return reply
