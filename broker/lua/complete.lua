-- Mark a leased unit done. A stage's last unit opens the next stage, or ends the job.

if not holds_lease() then
  return reply(false)
end
local place, stage = open_stage()
set_progress(args.number, args.done)
release(args.number)
redis.call('HDEL', units, 'attempts:' .. args.number)
if args.reused then
  redis.call('HINCRBY', job, 'units_reused:' .. place, 1)
  redis.call('HINCRBY', job, 'reused:' .. place, string.format('%d', args.done))
end
for field, value in pairs(args.fields) do
  redis.call('HSET', job, field, value)
end

if redis.call('HINCRBY', job, 'units_done:' .. place, 1) == stage.units then
  redis.call('HSET', job, 'ended:' .. place, now)
  if place + 1 == #cjson.decode(get('stages')) then
    close('done')
  else
    redis.call('HSET', job, 'stage', place + 1, 'next', 0)
    fill_window()
  end
end
return reply(true)
