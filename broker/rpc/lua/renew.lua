-- Go on holding these requests. Returns how many of them are still waited for.

local wanted = 0
for _, name in ipairs(args.names) do
  if redis.call('EXISTS', key_of(name)) == 1 then
    redis.call('HSET', key_of(name), 'held', now + args.lease)
    wanted = wanted + 1
  end
end
return wanted
