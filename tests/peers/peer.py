"""Runs the real producers and workers of another queue system."""

import contextlib
import json
import os
import signal
from collections import Counter
from pathlib import Path

from qctl.testing.sandbox import wait_until
from tests.support import processes

HERE = Path(__file__).parent
PYTHON, OLD_PYTHON = (os.environ.get(name) for name in ("QCTL_TEST_PEERS", "QCTL_TEST_OLD_PEERS"))
# The name of each peer starts with its system's name.
DEFAULT_PREFIXES = {
    "celery": "",
    "rq": "rq",
    "rq-1.15": "rq",
    "bullmq": "bull",
    "bullmq-python": "bull",
    "sidekiq": "",
    "sidekiq-gitlab": "",
    "laravel": "laravel_database_",
    "bull": "bull",
    "dramatiq": "dramatiq",
}
PROGRAMS = {
    "celery": [PYTHON, "celery_peer.py"],
    "rq": [PYTHON, "rq_peer.py"],
    "rq-1.15": [OLD_PYTHON, "rq_peer.py"],
    "bullmq": ["node", "bullmq_peer.cjs"],
    "bullmq-python": [PYTHON, "bullmq_peer.py"],
    "sidekiq": ["ruby", "sidekiq_peer.rb"],
    "sidekiq-gitlab": ["ruby", "sidekiq_peer.rb"],
    "laravel": ["php", "laravel_peer.php"],
    "bull": ["node", "bull_peer.cjs"],
    "dramatiq": [PYTHON, "dramatiq_peer.py"],
}


class Peer:
    """Another queue system, with one queue named `mail`, on its own Redis server."""

    def __init__(self, name, prefix, box, folder, cleanup):
        self.system, _, _ = name.partition("-")
        self.prefix, self.folder, self.cleanup = prefix, folder, cleanup
        server = box.server()
        self.url, self.redis = server.url, cleanup.enter_context(server.client())
        self.env = {"PEER_URL": self.url, "PEER_PREFIX": prefix, "PEER_FOLDER": str(folder)}
        self.env["PEER_NAME"] = name
        interpreter, file = PROGRAMS[name]
        self.program = [interpreter, HERE / file]
        (folder / "history").touch()
        cleanup.callback(lambda: [flag.unlink() for flag in folder.glob("hold-*")])

    def run_task(self, *task):
        processes.run([*self.program, *task], self.env)

    def start(self, *task, **options):
        return self.start_command([*self.program, *task], **options)

    def start_command(self, command, **options):
        process = processes.Background(command, self.env, **options)
        return self.cleanup.enter_context(contextlib.closing(process))

    def set_flag(self, kind, *names):
        """Make the named jobs wait (kind "hold") or raise (kind "fail"). See steps.py."""
        for name in names:
            (self.folder / f"{kind}-{name}").touch()

    def clear_flag(self, kind, *names):
        for name in names:
            (self.folder / f"{kind}-{name}").unlink()

    def history(self, event):
        """Return (job name, pid) for each recorded event of this kind: "start" or "done"."""
        lines = map(str.split, (self.folder / "history").read_text().splitlines())
        return [(name, int(pid)) for each, name, pid in lines if each == event]

    def count_events(self, event):
        return Counter(name for name, _ in self.history(event))

    def wait_for(self, event, *names):
        wait_until(lambda: self.count_events(event).keys() >= set(names), f"the {event} of {names}")

    def qctl(self, *arguments, **options):
        return processes.qctl("-u", self.url, "--json", *arguments, **options)

    def counts(self, *names):
        record = self.qctl("survey", "mail").record
        return [record[name] for name in names]

    def backdate(self, *ids, pid=None):
        """Make these jobs, or all taken jobs, look as if their worker had died long ago.

        `pid` is that of the killed worker, for the systems whose heartbeats are not per job.
        """
        if self.system == "celery":
            for tag, entry in self.redis.hgetall(f"{self.prefix}unacked").items():
                if not ids or json.loads(entry)[0]["headers"]["id"] in ids:
                    self.redis.zincrby(f"{self.prefix}unacked_index", -7200, tag)
        elif self.system == "rq":
            for member in self.redis.zrange(f"{self.prefix}:wip:mail", 0, -1):
                if not ids or member.decode().partition(":")[0] in ids:
                    self.redis.zincrby(f"{self.prefix}:wip:mail", -7200, member)
        elif self.system == "sidekiq":
            for key in self.redis.keys(f"*:{pid}:*"):
                if b"working:" not in key:
                    self.redis.expire(key, 30)
            for key in self.redis.keys(f"*reliable-fetcher-heartbeat-*-{pid}-*"):
                self.redis.delete(key)
        elif self.system == "laravel":
            for job in self.redis.zrange(f"{self.prefix}queues:mail:reserved", 0, -1):
                if json.loads(job)["uuid"] in ids:
                    self.redis.zincrby(f"{self.prefix}queues:mail:reserved", -7200, job)
        elif self.system == "dramatiq":
            self.redis.zincrby(f"{self.prefix}:__heartbeats__", -7200_000, f"w{pid}")
        else:
            for id in ids or map(
                bytes.decode, self.redis.lrange(f"{self.prefix}:mail:active", 0, -1)
            ):
                self.redis.pexpire(f"{self.prefix}:mail:{id}:lock", 0)

    def pending(self):
        if self.system == "celery":
            return [
                json.loads(message)["headers"]["id"] for message in self.redis.lrange("mail", 0, -1)
            ]
        return self.redis.lrange(
            "rq:queue:mail" if self.system == "rq" else "bull:mail:wait", 0, -1
        )


def start_worker_to_kill(peer, name, *options):
    """Start a worker, wait until it runs the named job, and return a function that kills it.

    The function returns the worker's pid.
    """
    worker = peer.start("work", *options)
    peer.wait_for("start", name)

    def kill():
        job_pid = dict(peer.history("start"))[name]  # RQ runs each job in a child process
        for pid in {worker.pid, job_pid}:
            os.kill(pid, signal.SIGKILL)
        worker.process.wait()
        return worker.pid

    return kill
