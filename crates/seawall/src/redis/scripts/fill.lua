#!lua
-- Stores a result, if the lease that it was loaded under is still there. An invalidation deletes it.
local entry, identity, record, keep_ms = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
if redis.call('GETRANGE', entry, 0, 16) ~= identity then
  return 0
end
redis.call('SET', entry, record, 'PX', keep_ms)
return 1
