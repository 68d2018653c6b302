-- Whether the caller's ACL allows a command. Optional work asks first, so that a user with the
-- least rights causes no refusal. Give a command that changes nothing: Redis 6.2 has to try it.
return function(...)
  if redis.acl_check_cmd then
    return redis.acl_check_cmd(...)
  end
  local reply = redis.pcall(...)
  local problem = type(reply) == "table" and reply.err or ""
  return not (problem:find("permission") or problem:find("can't run this command"))
end
