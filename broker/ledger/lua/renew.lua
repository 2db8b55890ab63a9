-- Extend a lease, and note how far the unit is and where. Returns whether the caller still holds it.

if not holds_lease() then
  return false
end
redis.call('ZADD', leases, now + args.lease, args.number)
redis.call('HSET', units, 'at:' .. args.number, args.at)
set_progress(args.number, args.done)
return true
