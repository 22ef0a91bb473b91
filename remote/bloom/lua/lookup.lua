-- ARGV[3]: a 4-byte block selector for each key.
-- Replies with the layout ('' if there is none), then either the whole bitmap,
-- or '' and each key's block. What is gone of the bitmap comes as ''.
requireMaster()
local reply = {position, verdict, live or '', ''}
if not live then return reply end

local blocks = tonumber(string.match(live, '^%d+'))
local selectors, byte = ARGV[3], string.byte
local keys = #selectors / 4

-- One read is cheaper than many, and 4 blocks a key keep the reply small.
if blocks <= 4 * keys then
  reply[4] = call('GETRANGE', liveBits, '0', '-1')
  return reply
end

for i = 1, keys do
  local a, b, c, d = byte(selectors, 4 * i - 3, 4 * i)
  local first = (((a * 256 + b) * 256 + c) * 256 + d) % blocks * blockBytes
  reply[4 + i] = call('GETRANGE', liveBits, format('%d', first), format('%d', first + blockBytes - 1))
end
return reply
