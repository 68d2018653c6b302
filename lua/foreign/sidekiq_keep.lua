-- Keeps the work hashes of silent Sidekiq processes from expiring, since a work hash is the only
-- copy of a killed process's jobs. If the process is alive, its next heartbeat replaces the hash
-- and the time to live. So the long time to live also shows sidekiq.lua that no heartbeat has come.
--
-- Used by  `qctl rescue`, for Sidekiq.
-- KEYS     The work hashes.
-- ARGV     1  the time to live in ms, at or below which a hash's process counts as silent
--          2  the new time to live in ms
-- Reply    Nothing.
-- Cost     O(hashes).
-- Repeat   Safe.
local silent_ttl_ms = tonumber(ARGV[1])
local new_ttl_ms = ARGV[2]

for _, work_hash in ipairs(KEYS) do
  if redis.call("PTTL", work_hash) <= silent_ttl_ms then
    redis.call("PEXPIRE", work_hash, new_ttl_ms)
  end
end
