-- End a running job with an error. A unit may do so only while it holds its lease.

if not is_running() or (args.holder and not holds_lease()) then
  return reply(false)
end
redis.call('HSET', job, 'error', args.error, 'refused', args.refused and 1 or 0)
close('failed')
return reply(true)
