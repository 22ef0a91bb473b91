-- A write that changes nothing. A read-only server refuses it, and on a full
-- server it lets the writes after it through.
local function beginWriting()
  call('HDEL', state, '-')
end

-- A refused PUBLISH must not fail the script: the log carries the news too.
local function publish(message)
  local result = try('PUBLISH', match(state, '^tc:[^:]*:') .. 'feed', message)
  if type(result) == 'table' then reply[3] = 'PUBLISH ' .. result.err end
end
