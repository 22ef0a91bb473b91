-- ARGV[3]: a 4-byte block selector for each key.
-- Replies with the layout ('' if there is none), then each key's block ('' if the bitmap is gone).
requireMaster()
local reply = {position, verdict, live or ''}
if not live then return reply end

local blocks = tonumber(string.match(live, '^%d+'))
local selectors, byte = ARGV[3], string.byte
for i = 1, #selectors / 4 do
  local a, b, c, d = byte(selectors, 4 * i - 3, 4 * i)
  local first = (((a * 256 + b) * 256 + c) * 256 + d) % blocks * blockBytes
  reply[3 + i] = call('GETRANGE', liveBits, format('%d', first), format('%d', first + blockBytes - 1))
end
return reply
