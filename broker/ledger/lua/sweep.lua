-- Queue again the units whose worker went silent, or whose message was lost.

-- Losses at a batch or a record lead to the record: see `tasks/api/runner.py`. Others do not.
local MOST_UNEXPLAINED, MOST_IN_ALL = 5, 400

if not is_running() then
  redis.call('SREM', running, id)
  return false
end
local _, stage = open_stage()

-- Returns the unit's losses if they are too many.
local function count_loss(number)
  local losses, at = cjson.decode(losses_of(number)), redis.call('HGET', units, 'at:' .. number) or ''
  losses[at] = (losses[at] or 0) + 1
  redis.call('HSET', units, 'losses:' .. number, cjson.encode(losses))
  local in_all = 0
  for _, count in pairs(losses) do
    in_all = in_all + count
  end
  return ((losses[''] or 0) >= MOST_UNEXPLAINED or in_all >= MOST_IN_ALL) and in_all
end

for _, number in ipairs(redis.call('ZRANGEBYSCORE', leases, '-inf', now)) do
  local too_many = redis.call('HEXISTS', units, 'holder:' .. number) == 1 and count_loss(number)
  if too_many then
    redis.call('HSET', job, 'error', string.format(
      'Unit %s of the %s stage lost its worker %d times, perhaps for lack of memory. ' ..
      'Look at the workers\' logs, then run the job again to resume it.',
      number, stage.name, too_many))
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
