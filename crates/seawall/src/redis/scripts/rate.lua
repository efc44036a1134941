#!lua flags=allow-oom
-- The generic cell rate algorithm, in microseconds. Returns the wait for the turn that it took, or
-- minus the time until it could take one.
local bucket = KEYS[1]
local interval, early, patience = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local idle_at = math.max(tonumber(redis.call('GET', bucket)) or 0, now)
local wait = math.max(idle_at - early - now, 0)
if wait > patience then
  return patience - wait
end
idle_at = idle_at + interval
local keep_ms = string.format('%.0f', (idle_at - now) / 1000 + 1)
redis.call('SET', bucket, string.format('%.0f', idle_at), 'PX', keep_ms)
return wait
