"""`work --call` and `Worker(processes=...)`: importing, the hook, and what a handler can do."""

import gc
import os
import sys

import pytest

from qctl import InvalidInput, Worker
from tests.support.processes import records_in, run

KINDS = pytest.mark.parametrize("kind", ["function", "threads", "coroutine"])


@KINDS
def test_a_handler_ends_its_job_as_it_does_in_the_workers_own_process(rig, run_each, kind):
    snooze_once = "if not os.path.exists('s'): open('s', 'w'); raise qctl.Snooze(0.01)"
    worker, reasons = run_each(
        rig,
        kind,
        *("-c", 2, "--then", "next"),
        done="result = [job.queue, job.id, job.attempt, job.key]; job.then('more', {'n': 1})",
        snoozed=snooze_once,
        raises="raise KeyError('secret')",
        fails="raise qctl.PermanentFailure('no address')",
        exits="raise SystemExit(0)",
        lazy="result = (n for n in [1])",
    )
    assert {id: reason.partition(":")[0] for id, reason in reasons.items()} == {
        "raises": "exception KeyError",
        "fails": "permanent failure",
        "exits": "exception SystemExit",
        "lazy": "exception TypeError",
    }
    assert "KeyError: 'secret'" in reasons["raises"] and "KeyError: 'secret'" in worker.err
    assert rig.queue.wait("done").result == b'["jobs","done",1,null]'
    assert (rig.sibling("next").ids(), rig.sibling("more").ids()) == (["done"], ["done"])
    assert len(worker.events("snoozed")) == 1


@KINDS
def test_a_job_gets_the_exact_payload_and_cannot_touch_the_pipes(solo, run_each, kind):
    code = "import sys\r\nos.write(3, b'x\\n'); result = job.payload + sys.stdin.buffer.read()\n"
    _, reasons = run_each(solo, kind, "-c", 2, a=code, b=code)
    assert (reasons, solo.queue.wait("b").result) == ({}, code.encode())


def test_a_job_can_name_its_next_queue_with_an_enum_of_the_application(solo, run_each):
    code = "import enum; job.then(enum.StrEnum('Queues', {'NEXT': 'next'}).NEXT, 'x')"
    assert run_each(solo, "function", a=code)[1] == {} and solo.sibling("next").ids() == ["a"]


@KINDS
def test_a_process_that_a_job_forks_cannot_answer(solo, run_each, kind):
    code = "if pid := os.fork(): os.waitpid(pid, 0); raise ValueError"
    _, reasons = run_each(solo, kind, "-c", 2, a=code)
    assert reasons["a"].startswith("exception ValueError")


@pytest.mark.parametrize(
    ("kind", "flags", "jobs_by_process"),
    [
        ("function", ["-c", 3], [1, 1, 1]),
        ("function", ["--processes", 2], [1, 1]),
        ("function", ["-c", 5, "--processes", 2], [2, 3]),
        ("coroutine", ["-c", 5], [5]),
        ("coroutine", ["-c", 4, "--processes", 2], [2, 2]),
    ],
)
def test_the_slots_are_divided_among_the_processes(solo, start, gate, kind, flags, jobs_by_process):
    code = "wait_at_gate()" if kind == "function" else "await asyncio.to_thread(wait_at_gate)"
    solo.queue.publish_many([(None, code)] * 6)
    worker = start(solo, kind, *flags)
    pids = gate.wait_for(sum(jobs_by_process))
    assert sorted(map(pids.count, set(pids))) == jobs_by_process
    assert worker.pid not in pids and solo.counts()["claimed"] == len(pids)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--call", "nowhere:f"], "cannot import nowhere:f: ModuleNotFoundError"),
        (["--call", "app:missing"], "has no attribute 'missing'"),
        (["--call", "app:number"], "must be a function, not int"),
        (["--call", "app:generator"], "must not be a generator function"),
        (["--call", "app:no_arguments"], "must take one argument"),
        (["--call", "syntax:f"], "    def f(:\n"),
        (["--call", "raises:f"], 'raises.py", line 1'),
        (["--call", "exits:f"], "cannot import exits:f: SystemExit"),
        (["--call", "dies:f"], "cannot import dies:f: the process ended with exit 7"),
        (["--call", "works:f"], "runs a worker while it is being imported"),
        (["--call", "app.handler"], "Write app:handler."),
        (["--call", "./pkg/app.py:handler"], "Write pkg.app:handler."),
        (["--call", "app:handler()"], "Write app:handler."),
        (["--call", ""], "is not of the form"),
        (["--call", "app:handler", "--setup", "app:missing"], "cannot import app:missing"),
        (["--call", "app:handler", "--setup", "app:handler"], "must take no arguments"),
        (["--call", "app:handler", "--", "true"], "but not both"),
        (["--call", "app:handler", "--persistent"], "persistent is only for a command"),
        (["--call", "app:handler", "--snooze", "1s"], "raise qctl.Snooze"),
        (["--call", "app:handler", "-c", 2, "--processes", 3], "concurrency of at least 3"),
        (["--call", "app:handler", "--max-memory", "512"], "Give a number and a unit"),
        (["--call", "app:handler", "--max-memory", "512K"], "too small"),
        (["--call", "queue:handler"], "/queue.py."),
        (["app:handler"], "write --call app:handler."),
        (["--persistent", "--", "./bom.py"], "byte-order mark"),
        (["--call", "app:handler", "--max-memory", "lots"], "is not a size"),
        (["--persistent", "--processes", 2, "--", "true"], "processes is only for a Python"),
        (["--setup", "app:handler", "--", "true"], "setup is only for a Python"),
        (["--recycle-after", 5, "--", "true"], "recycle-after is only for long-lived"),
        (["--max-memory", "1G", "--", "true"], "max-memory is only for long-lived"),
        (["--reload", "--", "true"], "reload is only for long-lived"),
        (["--persistent", "--", "./missing"], "cannot run ./missing"),
    ],
)
def test_a_mistake_exits_2_before_anything_is_claimed(solo, tmp_path, flags, message):
    for name, source in {
        "app": "number = 1\ndef handler(job): ...\ndef generator(job): yield\n"
        "def no_arguments(): ...",
        "syntax": "def f(:",
        "raises": "1 / 0",
        "exits": "import sys; sys.exit(0)",
        "dies": "import os; os._exit(7)",
        "works": "import qctl; qctl.Worker(qctl.connect().queue('jobs'), print).run()",
    }.items():
        (tmp_path / f"{name}.py").write_text(source)
    (tmp_path / "bom.py").write_text("#!/bin/sh", "utf-8-sig")
    (tmp_path / "bom.py").chmod(0o755)
    solo.fill("a")
    before = solo.snapshot()
    result = solo.run("work", *flags, code=2, cwd=tmp_path)
    assert message in result.err and records_in(result.err) == []
    assert solo.snapshot() == before


def test_a_module_with_the_name_of_a_standard_module_does_not_break_the_child(solo, tmp_path):
    for name in ("random", "json", "signal"):
        (tmp_path / f"{name}.py").write_text("raise RuntimeError")
    (tmp_path / "pkg").mkdir()
    (tmp_path / "pkg" / "app.py").write_text("class Jobs:\n  def run(job): print(job.id)")
    solo.fill("a")
    assert (
        solo.run("work", "--until-empty", "--call", "pkg.app:Jobs.run", cwd=tmp_path).out == "a\n"
    )


def test_the_hook_runs_once_in_each_child_before_the_import_and_in_the_jobs_loop(solo, tmp_path):
    (tmp_path / "hooks.py").write_text(
        "import asyncio, contextvars\n"
        "loop = contextvars.ContextVar('loop')\n"
        "async def connect(): print('hook'); loop.set(asyncio.get_running_loop())"
    )
    (tmp_path / "app.py").write_text(
        "import asyncio, hooks\n"
        "print('import')\n"
        "async def run(job): print(hooks.loop.get() is asyncio.get_running_loop())"
    )
    solo.fill("abcd")
    flags = "--max-jobs", 3, "--recycle-after", 2, "--setup", "hooks:connect", "--call", "app:run"
    assert solo.run("work", *flags, cwd=tmp_path).out.split() == [
        *("hook", "import", "True", "True", "hook", "import", "True")
    ]


def test_a_hook_that_raises_is_tried_again_and_nothing_is_claimed_meanwhile(solo, start, tmp_path):
    (tmp_path / "hooks.py").write_text("def connect(): open('database')")
    solo.queue.publish("pass")
    worker = start(solo, "function", "--until-empty", "--setup", "hooks:connect")
    assert (
        "the hook hooks:connect failed: FileNotFound" in worker.wait_for("unstarted", 2)["reason"]
    )
    assert (worker.events("ready"), solo.counts()) == ([], {"pending": 1})
    (tmp_path / "database").touch()
    worker.wait()
    assert worker.wait_for("acked")["attempt"] == 1


def test_a_password_is_redacted_before_a_reason_is_shortened(own, start):
    secret = "marlin-" * 9
    own.queue.publish("raise qctl.PermanentFailure(os.environ['QCTL_URL'])")
    own.queue.publish(f"raise ValueError('x' * 1000 + '{secret}')")
    own.queue.config(max_attempts=1)
    own.redis.execute_command("ACL", "SETUSER", "worker", "on", f">{secret}", "~*", "+@all")
    url = own.url.replace("//", f"//worker:{secret}@")
    start(own, "function", "--until-empty", env={"QCTL_URL": url}).wait(9)
    reasons = [message.reason for message in own.queue.messages()]
    assert ["***" in reason and "marlin" not in reason for reason in reasons] == [True, True]


def test_a_child_starts_without_importing_redis_py(solo, run_each):
    run_each(solo, "function", a="import sys; result = 'redis' in sys.modules")
    assert solo.queue.wait("a").result == b"false"


PROGRAM = """
import functools, os, qctl

def connect(): os.environ["CONNECTED"] = "yes"
def handle(greeting, job): print(greeting, os.environ["CONNECTED"], os.getppid())

if {guard}:
    queue = qctl.connect().queue("jobs")
    handler = functools.partial(handle, "hello")
    print(qctl.Worker(queue, handler, processes=2, setup=connect, until_empty=True).run().acked)
    print(os.getpid())
"""


@pytest.mark.parametrize("arguments", [["program.py"], ["-m", "program"]])
def test_a_program_runs_a_function_of_its_main_module_in_children(solo, tmp_path, arguments):
    (tmp_path / "program.py").write_text(PROGRAM.format(guard="__name__ == '__main__'"))
    solo.fill("a")
    *lines, pid = run([sys.executable, *arguments], solo.env, cwd=tmp_path).out.splitlines()
    assert lines == [f"hello yes {pid}", "1"]


def test_a_main_module_that_cannot_be_imported_safely_is_refused(solo, tmp_path):
    (tmp_path / "program.py").write_text(source := PROGRAM.format(guard=True))
    solo.fill("a")
    assert 'under if __name__ == "__main__"' in (
        run([sys.executable, tmp_path / "program.py"], solo.env, code=1).err
    )
    assert "a module of its own" in run([sys.executable, "-c", source], solo.env, code=1).err
    assert solo.counts() == {"pending": 1}


@pytest.mark.parametrize(
    ("handler", "options", "message"),
    [
        (lambda job: None, {"processes": 1}, "cannot be passed to another process"),
        (lambda: None, {}, "must take one argument"),
        (print, {"processes": 0}, "number of processes must be"),
        (print, {"processes": 1, "recycle_after": 0}, "recycle-after must be"),
        (print, {"processes": 1, "max_memory": 1.5}, "max-memory must be"),
        (print, {"processes": 1, "setup": 5}, "must be a function or its name"),
        (print, {"processes": 1, "reload": "no"}, "True or False"),
        (print, {"setup": print}, "setup is only for a worker that has children"),
        (print, {"max_memory": "1G"}, "only for a worker that has children"),
        ("ls", {}, "not of the form package.module:function"),
        ([], {}, "a command as a list of words"),
    ],
)
def test_the_library_refuses_options_that_cannot_work(solo, handler, options, message):
    with pytest.raises(InvalidInput, match=message):
        Worker(solo.queue, handler, **options)


def test_a_worker_with_children_leaves_no_descriptor_open(solo):
    def run_worker():
        solo.queue.publish_many([(None, "x")] * 3)
        totals = Worker(solo.queue, id, processes=2, recycle_after=1, until_empty=True).run()
        assert totals.acked == 3
        gc.collect()
        links = (f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd"))
        return sum("socket" not in os.readlink(link) for link in links if os.path.lexists(link))

    assert run_worker() >= run_worker()
