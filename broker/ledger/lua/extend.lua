-- Extend a lease for a holder that lives but cannot speak. Its progress and place stay as they are.

if holds_lease() then
  redis.call('ZADD', leases, now + args.lease, args.number)
end
return true
