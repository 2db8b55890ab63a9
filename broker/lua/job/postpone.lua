-- Give a leased unit back. It has no message now, so a sweep will send it again in a while.

if holds_lease() then
  release(args.number)
  redis.call('ZADD', queued, now, args.number)
end
return true
