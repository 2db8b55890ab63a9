-- End a job. Its units find that their leases are gone, and stop.

if is_running() then
  redis.call('HSET', job, 'error', 'Job ' .. id .. ' was cancelled. Retry it to go on from what it had done.')
  close('cancelled')
end
return true
