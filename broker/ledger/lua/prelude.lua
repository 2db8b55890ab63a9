-- Stands before the scripts on jobs. A script changes one job, in one atomic step.
--
-- A unit of the open stage is in one of four states:
--   pending  its number is `next` or more, or it waits for another unit to feed it
--   queued   it is in `queued`, scored by when its message was sent
--   leased   it is in `leases`, scored by when its lease ends, or by when it may be tried again
--   done     none of those

local job = PREFIX .. 'job:' .. id
local queued, leases, units = job .. ':queued', job .. ':leases', job .. ':units'
local team, caller = job .. ':team', PREFIX .. 'caller'
local running, ended = PREFIX .. 'running', PREFIX .. 'ended'
local outputs, served, totals = PREFIX .. 'outputs', PREFIX .. 'served', PREFIX .. 'totals'

local WINDOW = 16 -- Units that a job may have in the queue, so that jobs take turns.
local KEEP_SECONDS = 7 * 24 * 3600

local function get(field)
  return redis.call('HGET', job, field)
end

local function is_running()
  return get('state') == 'running'
end

-- The open stage's place in the job, and its description.
local function open_stage()
  local place = tonumber(get('stage'))
  return place, cjson.decode(get('stages'))[place + 1]
end

local function enqueue(number)
  local place, stage = open_stage()
  redis.call('ZADD', queued, now, number)
  local unit = {job = id, stage = place, number = tonumber(number)}
  send(stage.queue, 'shardmill.run_unit', get('job') .. '.' .. stage.name, unit)
end

local function fill_window()
  local place, stage = open_stage()
  while tonumber(get('next')) < stage.units and redis.call('ZCARD', queued) < WINDOW do
    -- Of units that are fed, only their feeder is sent, which is the last of them.
    local number = redis.call('HGET', units, 'skip:' .. place .. ':' .. get('next')) or get('next')
    redis.call('HSET', job, 'next', number + 1)
    enqueue(number)
  end
end

local function holds_lease()
  return is_running()
    and tonumber(get('stage')) == args.stage
    and redis.call('HGET', units, 'holder:' .. args.number) == args.holder
end

local function set_progress(number, done)
  local before = redis.call('HGET', units, 'progress:' .. number) or 0
  redis.call('HSET', units, 'progress:' .. number, done)
  redis.call('HINCRBY', job, 'done:' .. get('stage'), string.format('%d', done - before))
end

local function release(number)
  redis.call('ZREM', leases, number)
  redis.call('HDEL', units, 'holder:' .. number, 'progress:' .. number, 'at:' .. number)
end

-- How often a unit has lost its worker, by where it was then: '' if at no batch or record.
local function losses_of(number)
  return redis.call('HGET', units, 'losses:' .. number) or '{}'
end

local function disband()
  local epoch, size = unpack(redis.call('HMGET', team, 'epoch', 'size'))
  for rank = 0, (size or 0) - 1 do
    redis.call('DEL', team .. ':' .. epoch .. ':' .. rank)
  end
  redis.call('DEL', team)
  if redis.call('GET', caller) == id then
    redis.call('DEL', caller)
  end
end

local function close(state)
  disband()
  redis.call('HSET', job, 'state', state, 'ended', now)
  redis.call('DEL', queued, leases, units)
  redis.call('SREM', running, id)
  if redis.call('HGET', outputs, get('output')) == id then
    redis.call('HDEL', outputs, get('output'))
  end
  redis.call('EXPIRE', job, KEEP_SECONDS)
  for _, field in ipairs(redis.call('HKEYS', job)) do
    if string.sub(field, 1, 4) == 'key:' then
      redis.call('EXPIRE', PREFIX .. field, KEEP_SECONDS)
    end
  end
  redis.call('ZADD', ended, now, id)
  redis.call('ZREMRANGEBYSCORE', ended, '-inf', now - KEEP_SECONDS * 1000)
  redis.call('EXPIRE', ended, KEEP_SECONDS)
end

