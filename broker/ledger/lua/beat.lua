-- Keep a member alive. Returns a member's error if there is one, and else whether all are alive.

if redis.call('HGET', team, 'epoch') ~= args.epoch then
  return false
end
if args.error ~= cjson.null then
  redis.call('HSETNX', team, 'error', args.error)
end
local failure = redis.call('HGET', team, 'error')
if failure then
  return failure
end
redis.call('HSET', team, args.rank, now + args.lease)
for rank = 0, redis.call('HGET', team, 'joined') - 1 do
  if tonumber(redis.call('HGET', team, rank)) < now then
    return false
  end
end
return true
