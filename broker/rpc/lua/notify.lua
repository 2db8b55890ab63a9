-- Tell a request's caller something before the reply is ready.

local mailbox = redis.call('HGET', key_of(id), 'mailbox')
if mailbox then
  redis.call('RPUSH', mailbox, id .. ' ' .. text)
  redis.call('PEXPIRE', mailbox, KEEP)
end
return true
