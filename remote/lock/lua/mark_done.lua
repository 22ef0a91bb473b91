-- Records that a job is done. The delete lets the write through on a full server.
local done, keepMs = KEYS[1], ARGV[1]
redis.call('DEL', done)
redis.call('SET', done, '', 'PX', keepMs)
return 1
