-- Changes entries, each only if its header is still as the caller expects.
--
-- KEYS[1]    the partition's state
-- KEYS[2..]  the entries
-- ARGV[1]    the positions that the caller knows of. If Redis lacks one, the reply is empty.
-- ARGV[2..]  five for each entry:
--   action    an offset at which to write the data; -1 to replace the entry by
--             it, -2 to do so even on a full server, -3 to remove the entry,
--             or -4 to make the next change depend on this entry's header
--   expected  the header, or the start of it that identifies a lease
--   data
--   life      the key's new TTL in milliseconds, or 0
--   guard     '', or a time and fields of the state, each after its length.
--             The change is made only if those fences settled before that time.
--
-- The reply has a digit for each entry: 0 for another header, 1 if it is changed,
-- 2 if a fence stopped that, 3 on a full server, 4 if the entry before did.
-- There is none for action -4. A refused command may follow.

local call, try, byte, sub = redis.call, redis.pcall, string.byte, string.sub
local state, outcomes, woken, passed, stopped = KEYS[1], '', '', '', false
for seq, nonce in string.gmatch(ARGV[1], '%d+ (%d+) (%S+)') do
  if try('HGET', state, 'n:' .. seq) ~= nonce then return '' end
end
for i = 2, #KEYS do
  local key, at = KEYS[i], 5 * i - 8
  local action, expected, life, guard = ARGV[at], ARGV[at + 1], ARGV[at + 3], ARGV[at + 4]
  local header = try('GETRANGE', key, '0', '95')
  if type(header) == 'table' then
    if not string.find(header.err, 'WRONGTYPE') then return header end
    header = ''
  end
  local outcome = (#expected == LEASE_BYTES and sub(header, 1, LEASE_BYTES) or header) == expected and '1' or '0'
  if stopped then outcome, stopped = '4', false end
  if action == '-4' then outcome, stopped = '', outcome == '0' end

  -- Entries that were leased together have the same guard, which is checked once.
  local field = guard == passed and #guard or 7
  while outcome == '1' and field < #guard do
    local high, low = byte(guard, field, field + 1)
    local after = field + 2 + high * 256 + low
    local fence = call('HGET', state, sub(guard, field + 2, after - 1))
    if fence then
      local n = 0
      for j = 1, 6 do n = n * 256 + byte(fence, 6 + j) - byte(guard, j) end
      if n >= 0 then outcome = '2' end
    end
    field = after
  end

  if outcome == '1' then
    passed = guard
    if action == '-1' then
      local result = try('SET', key, ARGV[at + 2], 'PX', life)
      if result.err and not string.find(result.err, 'OOM') then return result end
      if result.err then outcome = '3' end
    elseif action == '-3' then
      call('DEL', key)
    else
      call('HDEL', state, '-') -- a write that changes nothing, after which a full server takes others
      if action == '-2' then call('SET', key, ARGV[at + 2]) else call('SETRANGE', key, action, ARGV[at + 2]) end
      if life ~= '0' then call('PEXPIRE', key, life) end
    end
    if byte(header, WAITED) == 1 and outcome == '1' and action ~= RENEWAL then
      local name = sub(key, #state - #'state' + 1)
      woken = woken .. 'k' .. #name .. ':' .. name
    end
  end
  outcomes = outcomes .. outcome
end
if woken ~= '' then
  local result = try('PUBLISH', string.match(state, '^tc:[^:]*:') .. 'feed', 'w1\n' .. woken)
  if type(result) == 'table' then return outcomes .. 'PUBLISH ' .. result.err end
end
return outcomes
