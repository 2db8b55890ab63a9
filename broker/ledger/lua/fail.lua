-- End a job with the error of a unit, which must still hold its lease.

if not holds_lease() then
  return false
end
redis.call('HSET', job, 'error', args.error, 'refused', args.refused and 1 or 0)
close('failed')
return true
