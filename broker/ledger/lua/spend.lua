-- Keep to rate limits that all workers share. Returns how long to wait, or 0 once it is spent.
--
-- A cost is a time: at 600 requests a minute, a request costs 100 ms. For each measure the hash has
-- the moment until which all is spent. A `correction` is booked at once, and may be negative.

local key = PREFIX .. 'rate:' .. id

local wait = 0
for measure in pairs(args.costs) do
  wait = math.max(wait, (redis.call('HGET', key, measure) or 0) - now)
end
if wait > 0 and not args.is_correction then
  return math.ceil(wait)
end
for measure, cost in pairs(args.costs) do
  local spent_until = math.max(redis.call('HGET', key, measure) or 0, now - args.slack) + cost
  redis.call('HSET', key, measure, string.format('%.3f', spent_until))
  wait = math.max(wait, spent_until - now)
end
redis.call('PEXPIRE', key, string.format('%d', wait + 60000))
return 0
