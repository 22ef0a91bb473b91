-- Moves the position on by one record, which is logged and published.
local function append(newNonce, flag, items)
  seq = seq + 1
  local at = format('%d', seq)
  head = epoch .. ' ' .. at .. ' ' .. newNonce
  local message = 'i1 ' .. match(state, '{(%d+)}') .. ' ' .. head .. ' ' .. nonce .. ' ' .. flag .. '\n' .. items
  nonce, reply[1] = newNonce, head
  local log = call('HMGET', state, 'first', 'bytes')
  local first, bytes = log[1] or at, (log[2] or 0) + #message + RECORD_OVERHEAD
  while bytes > LOG_BYTES and tonumber(first) < seq do
    bytes = bytes - call('HSTRLEN', state, 'l:' .. first) - RECORD_OVERHEAD
    call('HDEL', state, 'l:' .. first, 'n:' .. first)
    first = format('%d', first + 1)
  end
  call('HSET', state, 'head', head, 'l:' .. at, message, 'n:' .. at, nonce, 'first', first, 'bytes', format('%d', bytes))
  publish(message)
end
