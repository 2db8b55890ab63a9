-- Start a job, unless one is running on its output folder. Returns the id of the one that runs.
-- The job that it is `replacing` goes on, until this one's plan takes the folder over.

local other = redis.call('HGET', outputs, args.output)
if other and other ~= args.replacing then
  return reply(other)
end
redis.call('HSET', job, 'state', 'running', 'job', args.job, 'output', args.output,
  'request', args.request, 'stages', args.stages, 'stage', 0, 'next', 0)
redis.call('HSETNX', outputs, args.output, id)
redis.call('SADD', running, id)
fill_window()
return reply(id)
