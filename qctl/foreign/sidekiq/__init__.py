"""Sidekiq 6 to 8. Start with `system.py`.

A queue is a list of jobs in JSON. A worker pops a job, so a running job is in no queue. Redis then
has the job in one of these places, which `running.py` reads:

- A process's work hash, which every heartbeat rewrites, and which expires 60 seconds later. The
  hash is only a report: it lacks a job that began after the last heartbeat, and still has a job
  that has ended since.
- A working list of GitLab's reliable fetcher, or a private list of Sidekiq Pro. These are exact.

All queues of a namespace share the sorted sets of scheduled, retrying and dead jobs.
"""
