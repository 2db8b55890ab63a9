-- Extend a lease and note the unit's progress. Returns whether the caller still holds it.

if not holds_lease() then
  return false
end
redis.call('ZADD', leases, now + args.lease, args.number)
set_progress(args.number, args.done)
return true
