"""Runs the actors on one stage, injects faults, and then checks the history against the rules.

A stage is a Redis setup (stages.py), and an actor is a client process (processes.py). Each rule in
RULES takes the History and the Faults. For every violation, the rule yields a pair: the name of the
violation, and the details of the case.
"""

import contextlib
import gc
import itertools
import math
import random
import signal
import subprocess
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import qctl
from qctl.testing.sandbox import Sandbox, wait_until
from tests.chaos import workload
from tests.chaos.faults import Fault, Faults
from tests.chaos.history import History, read_script_counts
from tests.chaos.processes import ActorProcesses
from tests.chaos.rules import (
    after_faults,
    command_results,
    deliveries,
    jobs,
    order_and_limits,
    replaces,
    ticks_and_batches,
    totals,
)
from tests.chaos.stages import STAGES
from tests.chaos.workload import BULK, KEYED, NAMESPACE, OLD_RELEASES, QUEUES, TIMED

RULES = (
    *(deliveries.nothing_is_enqueued_twice, deliveries.nothing_is_lost, deliveries.delays_are_kept),
    deliveries.stale_receipts_are_refused,
    *(jobs.acks_follow_success, jobs.processes_end_with_their_job, jobs.hands_on_what_was_acked),
    order_and_limits.keys_run_in_order,
    *(order_and_limits.max_running_holds, order_and_limits.rate_holds),
    *(command_results.cancels_are_final, command_results.wait_and_status_are_correct),
    command_results.exports_are_complete,
    *(replaces.no_replaced_payload_runs, replaces.each_replace_runs_at_most_once),
    *(replaces.latest_payload_runs, ticks_and_batches.each_batch_completes_once),
    *(after_faults.index_agrees, after_faults.verdicts_are_right),
)
# After this many faults, the old releases' queues are upgraded. After the second number of faults,
# the actors of the old releases are replaced.
_UPGRADE_AFTER, _OLD_RELEASES_END_AFTER = 12, 24


@dataclass
class Report:
    """`violations` maps a violation's name to its cases. The other fields are counts by kind."""

    messages: Counter
    faults: Counter
    repeats: Counter
    checks: Counter
    calls: Counter
    scripts: Counter
    violations: dict


class Ending(NamedTuple):
    """What Redis has once the queues are empty."""

    summaries: dict
    ticks_by_schedule: dict
    problems: tuple


def fault_sequence(weights, size, rng):
    """Yield fault kinds for ever, in shuffled rounds of about `size`. A round has every kind."""
    total = sum(weights.values())
    kinds = [
        kind
        for kind, weight in weights.items()
        for _ in range(max(1, round(size * weight / total)))
    ]
    while True:
        yield from rng.sample(kinds, len(kinds))


class Monitor:
    """The campaign's end of actors/monitor.py. A look returns when the monitor has recorded it."""

    def __init__(self, actors, stage):
        self._stage = stage
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = actors.launch("monitor-canary", stage.direct_url, **pipes)

    def look(self, state=""):
        self._process.stdin.write(f"{self._stage.queue} {state}\n".encode())
        assert self._process.stdout.readline(), "the monitor has ended"

    def close(self):
        self._process.communicate()


def run(
    stage_name, folder, messages, fault_count, seed, plant="", fault_kinds=None, wait_seconds=120
):
    """Run until there have been at least `messages` messages and `fault_count` faults.

    `fault_kinds` limits the faults to those kinds. The old releases then take part only if it has
    "upgrade". `wait_seconds` is how long to wait for the scripts that have not run yet, and then
    how long to wait for the queues to empty.
    """
    rng, faults = random.Random(f"{seed} {stage_name}"), []
    folder.mkdir(parents=True)
    # A background job starts with some of these signals ignored, and workers would inherit that.
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    with contextlib.ExitStack() as cleanup:
        stage = STAGES[stage_name](cleanup.enter_context(Sandbox()), rng)
        cleanup.callback(stage.close)
        client = qctl.connect(stage.direct_url, namespace=NAMESPACE, timeout=30)
        queues = {name: cleanup.enter_context(client).queue(name) for name in QUEUES}
        upgrades = not fault_kinds or "upgrade" in fault_kinds
        for name, queue in queues.items():
            if not (upgrades and name in OLD_RELEASES):
                queue.config(**workload.POLICIES[name])
        first_ticks = _set_schedules(queues[TIMED])
        actors = ActorProcesses(stage, folder, plant, rng, faults)
        cleanup.callback(actors.close)
        (actors.start_old_releases if upgrades else actors.start_the_rest)()
        monitor = cleanup.enter_context(contextlib.closing(Monitor(actors, stage)))
        stage.while_stopped = lambda: monitor.look("stopped")
        wait_until(lambda: queues[KEYED].inspect().counters["acked"], "the first ack")

        kinds = stage.faults() | actors.faults()
        if fault_kinds:
            kinds = {kind: each for kind, each in kinds.items() if kind in fault_kinds}
        weights = {kind: weight for kind, (weight, _) in kinds.items()}
        steps = {
            _UPGRADE_AFTER: actors.start_the_rest,
            _OLD_RELEASES_END_AFTER: actors.end_old_releases,
        }
        steps = steps if upgrades else {}
        injected_count, untried_kinds = 0, set(kinds)
        deadline = math.inf  # when to stop waiting for the scripts that have not run yet
        for kind in fault_sequence(weights, min(fault_count, 100), rng):
            began = time.time()
            stage.choose_target()
            _, inject = kinds[kind]
            faults.append(inject() or Fault(kind, began, time.time()))
            injected_count += 1
            if step := steps.pop(injected_count, None):
                step()
            monitor.look()
            time.sleep(rng.uniform(0, 0.1))
            actors.restart_exited()
            untried_kinds.discard(kind)
            if steps or untried_kinds or injected_count < fault_count:
                continue
            # The last chunk of each producer may stay unanswered, and so not be accepted.
            published = queues[BULK].inspect().counters["published"]
            if published - 2 * workload.CHUNK_SIZE[BULK] >= messages:
                deadline = min(deadline, time.monotonic() + wait_seconds)
                missing_scripts = totals.scripts_never_run(
                    read_script_counts(folder), stage.replicas
                )
                if not missing_scripts or time.monotonic() >= deadline:
                    break
        actors.wind_down()
        ticks = _pause_schedules(queues[TIMED], first_ticks)
        monitor.look()
        summaries = _empty_queues(actors, queues, wait_seconds)
        ending = Ending(summaries, ticks, totals.final_problems(client))

    (folder / "faults.txt").write_text("".join(f"{fault}\n" for fault in faults))
    gc.disable()  # the garbage collector would scan millions of records again and again
    try:
        return _check_rules(folder, actors, faults, ending, stage.replicas)
    finally:
        gc.enable()


def _set_schedules(queue):
    """Return the first tick of each schedule."""
    changes = (queue.schedule.set(name, **workload.SCHEDULE_OPTIONS) for name in workload.SCHEDULES)
    return {each.schedule.name: int(each.schedule.next_times[0].timestamp()) for each in changes}


def _pause_schedules(queue, first_ticks):
    """Fire what is due, and pause the schedules. Return the ticks that each must have fired."""
    last_tick = int(time.time())
    queue.drain()
    for name in first_ticks:
        queue.schedule.pause(name)
    return {name: range(first, last_tick + 1) for name, first in first_ticks.items()}


def _empty_queues(actors, queues, wait_seconds):
    """Wait until the queues are empty, and return their summaries.

    The queues are read in the order in which messages flow, so that a message that moves between
    two reads is not missed.
    """
    deadline = time.monotonic() + wait_seconds
    while True:
        actors.restart_exited()
        summaries = {name: queue.inspect() for name, queue in queues.items()}
        if not any(map(totals.count_unfinished, summaries.values())) or time.monotonic() > deadline:
            return summaries
        time.sleep(0.1)


def _check_rules(folder, actors, injected, ending, replicas):
    history, scripts = History(folder, actors.ended_at), read_script_counts(folder)
    faults, violations, repeats = Faults(injected, history), defaultdict(list), Counter()
    for rule_name, case in itertools.chain(
        *(rule(history, faults) for rule in RULES),
        totals.counters_agree(history, ending.summaries),
        ticks_and_batches.each_tick_runs_once(
            history, ending.ticks_by_schedule, ending.summaries[TIMED].counters["published"]
        ),
        (("not OK at the end", problem) for problem in ending.problems),
        (("a script never ran", name) for name in totals.scripts_never_run(scripts, replicas)),
        (
            ("an actor ended", how)
            for pid, how in actors.unexpected_exits.items()
            if pid not in faults.killed_at
        ),
    ):
        violations[rule_name].append(case)
    for cause, case in deliveries.repeats(history, faults):
        if cause:
            repeats[cause] += 1
        else:
            violations["unexplained repeat"].append(case)
    calls = Counter({name: len(found) for name, found in history.calls.items()})
    calls["jobs"] = sum(delivery.by_worker for delivery in history.by_receipt.values())
    del calls["sweep"]
    return Report(
        Counter(
            {
                name: len(queue_history.accepted or queue_history.deliveries)
                for name, queue_history in history.queues.items()
            }
        ),
        faults.counts,
        repeats,
        after_faults.count_checks(history, faults),
        +calls,  # the plus drops the counts that are zero
        Counter({name: scripts[name] for name in totals.WRITING_SCRIPTS}),
        dict(violations),
    )
