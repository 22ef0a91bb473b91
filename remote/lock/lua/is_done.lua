-- A script, so that neither a replica nor a client-side cache answers.
return redis.call('EXISTS', KEYS[1])
