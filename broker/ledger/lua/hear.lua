-- Note a worker's slots and memory, and forget the silent ones. Returns the jobs to sweep, if it is
-- the caller's turn.

local heard, swept = PREFIX .. 'heard', PREFIX .. 'sweeps'
local seconds = math.floor(now / 1000)

for _, field in ipairs(args.fields) do
  redis.call('HSET', heard, field, seconds)
end
local last, not_before = unpack(redis.call('HMGET', swept, 'last', 'not_before'))
if now < (last or 0) + 0.9 * args.every then
  return {}
end
redis.call('HSET', swept, 'last', now)
local fields = redis.call('HGETALL', heard)
for at = 1, #fields, 2 do
  if seconds - fields[at + 1] > args.silence then
    redis.call('HDEL', heard, fields[at])
  end
end

-- Nobody has swept for a while, so this server may have been away. Let the living renew first.
if last and now > last + 2 * args.every then
  not_before = now + args.every
  redis.call('HSET', swept, 'not_before', not_before)
end
return now < tonumber(not_before or 0) and {} or redis.call('SMEMBERS', running)
