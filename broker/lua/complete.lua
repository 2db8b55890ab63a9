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
for field, value in pairs(args.skips) do
  redis.call('HSET', units, field, value)
end
if place == 0 then -- The plan has passed its checks, so the output folder is now this job's.
  redis.call('HSET', outputs, get('output'), id)
end
local is_last = redis.call('HINCRBY', job, 'units_done:' .. place, 1) == stage.units

-- Why the failed records so far stop the job, if they do. By default the limit is a share of all
-- its records, so their number is estimated from the shards that are done.
local function too_many(read, failed, bytes)
  if args.max_errors ~= cjson.null and failed > args.max_errors then
    return 'more than --max-errors allows'
  elseif is_last and failed == read then
    return 'which leaves none'
  elseif args.max_errors == cjson.null and failed > 100
    and failed > 0.01 * read * stage.total / math.max(bytes, 1) then
    return 'over 1% of the corpus'
  end
end

if args.records then
  local read = redis.call('HINCRBY', job, 'read', args.records.read)
  local failed = redis.call('HINCRBY', job, 'failed', args.records.failed)
  local bytes = redis.call('HINCRBY', job, 'bytes', string.format('%d', args.done))
  if args.failure ~= cjson.null then
    redis.call('HSETNX', job, 'failure', args.failure)
  end
  local why = failed > 0 and too_many(read, failed, bytes)
  if why then
    redis.call('HSET', job, 'error', string.format(
      '%d of the %d records read so far have failed, %s. One of them: %s ' ..
      'To go on all the same, run the job again with a higher --max-errors.',
      failed, read, why, get('failure')))
    close('failed')
    return reply(true)
  end
end

if is_last then
  redis.call('HSET', job, 'ended:' .. place, now)
  if place + 1 == #cjson.decode(get('stages')) then
    close('done')
  else
    redis.call('HSET', job, 'stage', place + 1, 'next', 0)
  end
end
if is_running() then
  fill_window()
end
return reply(true)
