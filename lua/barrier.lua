-- Makes a write that changes nothing, so that a following WAIT or WAITAOF has a write to wait for.
--
-- Those two commands cover only the writes of their own connection. A script that answers
-- "existing" or "already" may have written nothing itself. This write comes after the earlier write
-- that such an answer refers to, so waiting for this write covers both.
--
-- Used by  Every command that is given `--replicas` or `--fsync`.
-- KEYS     1  the queue's `meta` hash
-- ARGV     None.
-- Reply    None.
-- Cost     O(1).
-- Repeat   Safe.
local meta = KEYS[1]

-- A removal comes first, so that a server at maxmemory runs the rest.
redis.call("HDEL", meta, "barrier")
redis.call("HSET", meta, "barrier", 1)
redis.call("HDEL", meta, "barrier")
