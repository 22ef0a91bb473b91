-- Ends the repair of a rollback.
--
-- KEYS[2]    the hash of the lost records that have been sent again
-- ARGV[3]    an epoch to leave behind, if the loss cannot be repaired; else ''
-- ARGV[4..]  fields and values for KEYS[2]

--include state

if ARGV[3] == '' then
  call('HSET', state, 'blind', format('%d', now))
  call('HSET', KEYS[2], unpack(ARGV, 4))
  call('PEXPIRE', KEYS[2], 'REPAIRED_MS')
elseif epoch <= ARGV[3] then
  turn(ARGV[3])
end
return reply
