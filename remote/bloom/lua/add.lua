-- ARGV[3]: for each key, a 4-byte block selector and 30 bit numbers of 2 bytes.
requireMaster()
local probes, byte, changed = ARGV[3], string.byte, false

local function add(field, bitmap, layout)
  if not layout then return end
  local blocks, hashes = string.match(layout, '^(%d+) (%d+)')
  blocks, hashes = tonumber(blocks), tonumber(hashes)
  if call('STRLEN', bitmap) ~= blocks * blockBytes then
    -- SETBIT would start an empty bitmap. The loss counts as a write, since a
    -- failover could bring the bitmap back without these keys.
    call('HDEL', state, field)
    changed = true
    return
  end
  for i = 1, #probes, 64 do
    local a, b, c, d = byte(probes, i, i + 3)
    local first = (((a * 256 + b) * 256 + c) * 256 + d) % blocks * blockBytes * 8
    for j = i + 4, i + 2 + 2 * hashes, 2 do
      local high, low = byte(probes, j, j + 1)
      if call('SETBIT', bitmap, format('%d', first + high * 256 + low), '1') == 0 then changed = true end
    end
  end
end

add('live', liveBits, live)
add('next', nextBits, call('HGET', state, 'next'))
if changed then advance() end
return {position, verdict}
