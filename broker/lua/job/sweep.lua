-- Queue again the units whose worker went silent, or whose message was lost.

local MAX_ATTEMPTS = 5

if not is_running() then
  redis.call('SREM', running, id)
  return false
end
local _, stage = open_stage()

for _, number in ipairs(redis.call('ZRANGEBYSCORE', leases, '-inf', now)) do
  if redis.call('HINCRBY', units, 'attempts:' .. number, 1) >= MAX_ATTEMPTS then
    redis.call('HSET', job, 'error', string.format(
      'Unit %s of the %s stage lost its worker %d times, perhaps for lack of memory. ' ..
      'Look at the workers\' logs, then run the job again to resume it.',
      number, stage.name, MAX_ATTEMPTS))
    close('failed')
    return false
  end
  set_progress(number, 0)
  release(number)
  enqueue(number)
end

-- A queue is first in, first out. So a message is not merely waiting if the queue is empty, or if
-- one that was sent later has been served. Should it turn up after all, one copy finds no lease.
local overdue = now - args.grace
if redis.call('LLEN', PREFIX .. stage.queue) > 0 then
  overdue = math.min(overdue, (redis.call('HGET', served, stage.queue) or 0) - args.grace)
end
for _, number in ipairs(redis.call('ZRANGEBYSCORE', queued, '-inf', overdue)) do
  enqueue(number)
end
return true
