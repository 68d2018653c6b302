-- Tests whether the user's ACL allows a command. Optional work asks first, so that a user with
-- minimal ACL permissions gets no error.
-- Takes a command and its arguments. Choose a command that changes nothing, because on Redis 6.2
-- the only way to find out is to run it.
return function(...)
  if redis.acl_check_cmd then
    return redis.acl_check_cmd(...)
  end
  local reply = redis.pcall(...)
  local problem = type(reply) == "table" and reply.err or ""
  return not (problem:find("permission") or problem:find("can't run this command"))
end
