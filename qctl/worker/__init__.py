"""Turns a function or a command into a crash-safe worker.

The main parts:

- `Worker` (worker.py) is the public API. `choose_runner` picks the `Runner` for its handler.
- `Supervisor` starts all threads, stops overdue jobs and shuts the worker down.
- `Dispatcher` shares the worker's slots between its queues. A slot is room for one running job.
- `QueueConsumer` is the worker's state for one queue. It runs lua/dispatch.lua, which settles the
  jobs that have ended and claims new messages. One run of that script is called a dispatch.
- `Runner` (runners/) runs the jobs, as function calls, asyncio tasks or commands. The runner in
  children/ runs the jobs in long-lived child processes.

The threads of a worker:

- The supervisor's thread calls `Supervisor.run`, and takes the signals if it is the main thread.
- The log thread (`WorkerLog.write_loop`) calls `on_event` and writes to stderr.
- The runner has a thread for each running job, a single event loop, or one thread for all children.

Each queue also has these threads, which wait for Redis:

- dispatch (`Dispatcher.dispatch_loop`) dispatches whenever no other thread does.
- listen, heartbeat and sweep (background_loops.py) wait for new messages, renew this worker's
  leases, and reclaim expired leases.
- The `OutboxForwarder` thread starts one more thread for each queue that it forwards to.
- The `ScheduleFirer` thread publishes the ticks of the queue's schedules.
- The `StatusReporter` thread reports the worker and its jobs' progress.

The path of a hand-on (`--then`, or `Job.then`):

1. The job collects its next messages in `Job._next_messages`. Nothing is sent yet.
2. If the job succeeds, `Job._success_outcome` puts them in `JobOutcome.next_messages`.
3. `QueueConsumer.settle_and_claim` sends them with the ack. In one script, Redis acks the claim
   and stores the messages in the outbox of the job's own queue.
4. `QueueConsumer.wake_forwarder` wakes the `OutboxForwarder`, which forwards the outbox to the
   next queues. If the worker dies first, another worker's sweep finds the outbox and forwards it.
"""
