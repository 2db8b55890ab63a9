-- Leave a notice for the user, once however many units send it.

if is_running() then
  redis.call('HSETNX', job, 'notice:' .. args.text, now)
end
return true
