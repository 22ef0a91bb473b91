-- Runs each command of the cache's scripts on the scratch key KEYS[1], and
-- returns those that were refused. The ACL is checked before the key's type, so
-- WRONGTYPE means that a command is allowed.

local key, refusals = KEYS[1], {}
for _, command in ipairs({
  {'SET', key, 'x', 'PX', '10000'}, {'SETRANGE', key, '0', 'y'}, {'GETRANGE', key, '0', '0'}, {'MGET', key},
  {'HSET', key, 'f', '1'}, {'HINCRBY', key, 'f', '1'}, {'HGET', key, 'f'}, {'HMGET', key, 'f'},
  {'HSTRLEN', key, 'f'}, {'HDEL', key, 'f'},
  {'EXISTS', key}, {'PEXPIRE', key, '10000'}, {'DEL', key}, {'TIME'},
}) do
  local reply = redis.pcall(unpack(command))
  if type(reply) == 'table' and reply.err and not string.find(reply.err, 'WRONGTYPE') then
    refusals[#refusals + 1] = command[1] .. ': ' .. reply.err
  end
end
return refusals
