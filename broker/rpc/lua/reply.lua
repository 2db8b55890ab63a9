-- Deliver a reply, unless nobody waits for it any more.

local mailbox = redis.call('HGET', key_of(id), 'mailbox')
if mailbox then
  redis.call('DEL', key_of(id))
  redis.call('RPUSH', mailbox, id .. ' ' .. text)
  redis.call('PEXPIRE', mailbox, KEEP)
end
return true
