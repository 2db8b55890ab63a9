-- Start a job, unless one is running on its output folder. Returns the id of the one that runs.

local other = redis.call('HGET', outputs, args.output)
if other then
  return reply(other)
end
redis.call('HSET', job, 'state', 'running', 'job', args.job, 'output', args.output,
  'request', args.request, 'stages', args.stages, 'stage', 0, 'next', 0)
redis.call('HSET', outputs, args.output, id)
redis.call('SADD', running, id)
fill_window()
return reply(id)
