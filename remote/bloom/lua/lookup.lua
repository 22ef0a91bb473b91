-- ARGV[3]: a 4-byte block selector for each key.
-- Replies with the layout and each key's block. Both are empty on a lost shard.
requireMaster()
if not live then return {position, verdict, '', ''} end

local blocks = tonumber(string.match(live, '^%d+'))
local selectors, byte, found = ARGV[3], string.byte, {}
for i = 1, #selectors / 4 do
  local a, b, c, d = byte(selectors, 4 * i - 3, 4 * i)
  local first = (((a * 256 + b) * 256 + c) * 256 + d) % blocks * blockBytes
  found[i] = call('GETRANGE', liveBits, format('%d', first), format('%d', first + blockBytes - 1))
end
return {position, verdict, live, table.concat(found)}
