-- Return whether it is the caller's turn to write the job's heartbeat into its output folder.

if not is_running() or now < (get('signed') or 0) + args.every then
  return false
end
redis.call('HSET', job, 'signed', now)
return true
