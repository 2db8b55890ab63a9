-- Stands before the scripts on requests. A request is a hash at question:NAME, which expires unless its caller
-- keeps it alive. A worker holds it for a while, as it would a lease, and puts the reply into the
-- caller's mailbox.
--
-- The requests of `run` wait by name in a list for their queue. Such a name is SPEC.SIZE.RANDOM,
-- and the requests of one spec can be served in one batch.

local KEEP = 60000

local function key_of(name)
  return PREFIX .. 'question:' .. name
end

local function list_of(queue)
  return PREFIX .. 'run:' .. queue
end

local function size_of(name)
  return tonumber(string.match(name, '%.(%d+)%.'))
end

local function is_held(name)
  return tonumber(redis.call('HGET', key_of(name), 'held') or 0) > now
end

