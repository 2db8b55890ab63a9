-- Take a place in a team, if one is free. Returns the rank and the team's size.

local epoch, size, rank = unpack(redis.call('HMGET', team, 'epoch', 'size', 'joined'))
if epoch ~= args.epoch or rank == size then
  return false
end
redis.call('HSET', team, 'joined', rank + 1, rank, now + args.lease)
return {tonumber(rank), tonumber(size)}
