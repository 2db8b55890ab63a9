-- A unit has saved its progress, so whatever cost it workers before is not what kills.

if holds_lease() then
  redis.call('HDEL', units, 'losses:' .. args.number, 'faults:' .. args.number)
end
return true
