-- The id and the request of this job, or else of the one with this key.

local found = args.key and redis.call('GET', PREFIX .. 'key:' .. args.key) or id
return {found, redis.call('HGET', PREFIX .. 'job:' .. found, 'request')}
