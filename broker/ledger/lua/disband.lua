-- End a team. Its members leave when they next wait for a message.

if redis.call('HGET', team, 'epoch') == args.epoch then
  disband()
end
return true
