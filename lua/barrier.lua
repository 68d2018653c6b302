-- Writes, and changes nothing. WAIT and WAITAOF cover only what their own connection wrote, so an
-- answer such as "existing" needs this before them: it comes after the earlier write that it names.
--
-- KEYS   the queue's meta hash
-- Reply  none
-- Cost   O(1)
-- Repeat safe
local meta = KEYS[1]

redis.call("HDEL", meta, "barrier") -- a removal first, so that a full server runs the rest
redis.call("HSET", meta, "barrier", 1)
redis.call("HDEL", meta, "barrier")
