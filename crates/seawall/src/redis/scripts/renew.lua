#!lua flags=allow-oom
-- Moves the end of a lease that the caller still holds. A length of zero gives it up.
local entry, head, lease_ms = KEYS[1], ARGV[1], ARGV[2]
if redis.call('GETRANGE', entry, 0, 16) ~= string.sub(head, 1, 17) then
  return 0
end
if lease_ms == '0' and redis.call('STRLEN', entry) == #head then
  redis.call('DEL', entry)
else
  redis.call('SETRANGE', entry, 0, head)
  redis.call('PEXPIRE', entry, lease_ms, 'GT')
end
return 1
