-- Whether it is the caller's turn to show, in the output folder, that this job lives.

if not is_running() or now < (get('signed') or 0) + args.every then
  return false
end
redis.call('HSET', job, 'signed', now)
return true
