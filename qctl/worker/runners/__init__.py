"""The interface between a worker and the code that runs its jobs."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext

from qctl.worker.job import Job, JobProgress


class Runner(ABC):
    """Runs one kind of job: a function, a coroutine, a command, or a job in a long-lived child.

    A runner never calls Redis, and never decides when a job must stop. The dispatcher claims and
    settles, the heartbeat renews, and the supervisor enforces deadlines. `choose_runner` picks the
    runner, which is created in the supervisor's thread with the worker's `Dispatcher`.

    For each job that it gets in `start`, a runner must do the following, in any thread:

    1. Call `Dispatcher.begin_job` just before the job runs. If that returns an outcome, do not run
       the job, and use that outcome in step 3.
    2. Run the job. After a success, get the outcome from `Job._success_outcome`, which adds the
       result and the messages to hand on. If a cancellation has reached the job, never report a
       success: the job may have cut its work short. Report `JobOutcome(job._cancellation)`.
    3. Call `Dispatcher.finish_job` once, also for a job that was abandoned. For such a job the
       call returns False, and only records that the job is no longer running.
    4. Call `Dispatcher.request_dispatch`, so that the claim is settled and the slot is filled. One
       call may cover several jobs. A thread that can afford to wait for Redis may instead call
       `Dispatcher.dispatch`.

    To end a job early, the worker sets `job._cancellation`. The supervisor then escalates, for as
    long as the job has not finished:

    1. It calls `stop(job, force=False)`.
    2. After `KILL_AFTER_SECONDS`, it calls `stop(job, force=True)` at each of its checks. It does
       so sooner if the lease is about to expire in an outage, or was lost during Ctrl-Z.
    3. After `WorkerOptions.abandon_after`, or sooner in a shutdown, it finishes the job itself and
       calls `abandon`.

    The supervisor's thread calls every method except `start` and `progress`. No method may wait
    for a job. An exception from any method ends the worker. A runner starts its own threads with
    `dispatcher.threads.start`, and reports a fatal error with `dispatcher.threads.fail`.
    """

    @abstractmethod
    def start(self, jobs: list[Job]) -> None:
        """Begin to run jobs that were just claimed. Each job already has a slot.

        The thread that ran the dispatch calls this, so several threads may call it at once.
        """

    @abstractmethod
    def stop(self, job: Job, force: bool) -> bool:
        """Ask a cancelled job to stop, or with `force`, kill the job if that is possible.

        The job may not have begun yet, or may just have ended. Return False if there is nothing to
        stop at the moment. The supervisor then does not escalate, and calls again at its next
        check. The return value is ignored with `force`.
        """

    @abstractmethod
    def abandon(self, job: Job) -> None:
        """Give up on a job that would not stop.

        The job's outcome is already recorded, and its slot is free. So the runner must be able to
        run another job, even though this job may still be running.
        """

    @abstractmethod
    def close(self) -> None:
        """Release everything, and kill any jobs that are left, if that is possible.

        Called once, when the worker no longer settles or renews claims.
        """

    def is_ready(self) -> bool:
        """Whether the runner has started. The worker does not contact Redis before that."""
        return True

    def seconds_run(self, job: Job, now: float) -> float:
        """Return the time that counts toward the job's timeout. `now` is a monotonic time."""
        return now - job._started_at

    def progress(self, job: Job) -> JobProgress | None:
        """Return the job's latest progress, if any.

        The status reporter's threads call this for each claimed job, even if it is not running.
        """
        return job._progress

    def tick(self) -> None:  # noqa: B027
        """Do periodic work. Called at each of the supervisor's checks, 5 to 20 times a second."""

    def jobs_suspended(self) -> AbstractContextManager[None]:
        """Keep all jobs suspended, and start none, inside the block. Used for Ctrl-Z.

        The default does nothing, which suits jobs that run in the worker's own process. A runner
        whose jobs are separate processes also needs `has_processes` in `Supervisor.run`.
        """
        return nullcontext()
