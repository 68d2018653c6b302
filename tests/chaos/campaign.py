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
import time
from collections import Counter, defaultdict
from dataclasses import dataclass

import qctl
from qctl.format.keys import QueueKeys
from qctl.testing.sandbox import Sandbox, wait_until
from tests.chaos import workload
from tests.chaos.faults import Fault, Faults
from tests.chaos.history import History, read_script_counts
from tests.chaos.processes import ActorProcesses
from tests.chaos.rules import command_results, deliveries, jobs, order_and_limits, totals
from tests.chaos.stages import STAGES
from tests.chaos.workload import BULK, KEYED, NAMESPACE, NEXT, QUEUES, SPARE

RULES = (
    *(deliveries.nothing_is_enqueued_twice, deliveries.nothing_is_lost, deliveries.delays_are_kept),
    deliveries.stale_receipts_are_refused,
    *(jobs.acks_follow_success, jobs.processes_end_with_their_job, jobs.hands_on_what_was_acked),
    *(
        order_and_limits.keys_run_in_order,
        order_and_limits.max_running_holds,
        order_and_limits.rate_holds,
    ),
    *(
        command_results.cancels_are_final,
        command_results.wait_and_status_are_correct,
        command_results.exports_are_complete,
    ),
)
_BACKOFF = 0.02, 0.1
_POLICIES = {
    BULK: {"max_attempts": 1000},
    KEYED: {"max_attempts": 3, "track": True, "max_running": workload.MAX_RUNNING},
    SPARE: {"max_attempts": 3, "track": True},
    NEXT: {"max_attempts": 3, "rate": f"{workload.RATE}/s", "burst": workload.BURST},
}


@dataclass
class Report:
    """`violations` maps a violation's name to its cases. The other fields are counts by kind."""

    messages: Counter
    faults: Counter
    repeats: Counter
    calls: Counter
    scripts: Counter
    violations: dict


def fault_rounds(weights, size, rng):
    """Yield shuffled lists of about `size` fault kinds, for ever. Each list has every kind."""
    total = sum(weights.values())
    kinds = [
        kind
        for kind, weight in weights.items()
        for _ in range(max(1, round(size * weight / total)))
    ]
    while True:
        yield rng.sample(kinds, len(kinds))


def run(
    stage_name, folder, messages, fault_count, seed, plant="", fault_kinds=None, wait_seconds=120
):
    """Run until there have been at least `messages` messages and `fault_count` faults.

    `fault_kinds` limits the faults to those kinds. `wait_seconds` is how long to wait for the
    scripts that have not run yet, and then how long to wait for the queues to empty.
    """
    rng, faults = random.Random(f"{seed} {stage_name}"), []
    folder.mkdir(parents=True)
    # A background job starts with some of these signals ignored, and workers would inherit that.
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    with contextlib.ExitStack() as cleanup:
        sandbox = cleanup.enter_context(Sandbox())
        stage = STAGES[stage_name](
            sandbox, [QueueKeys(NAMESPACE, name).pending for name in QUEUES], rng
        )
        cleanup.callback(stage.close)
        client = qctl.connect(stage.direct_url, namespace=NAMESPACE, timeout=30)
        queues = {name: cleanup.enter_context(client).queue(name) for name in QUEUES}
        for name, queue in queues.items():
            queue.config(backoff=_BACKOFF, **_POLICIES[name])
        actors = ActorProcesses(stage, folder, plant, rng, faults)
        cleanup.callback(actors.close)
        wait_until(lambda: queues[KEYED].inspect().counters["acked"], "the first ack")

        kinds = stage.faults() | actors.faults()
        if fault_kinds:
            kinds = {kind: each for kind, each in kinds.items() if kind in fault_kinds}
        weights = {kind: weight for kind, (weight, _) in kinds.items()}
        deadline = math.inf  # when to stop waiting for the scripts that have not run yet
        for round_ in fault_rounds(weights, min(fault_count, 40), rng):
            for kind in round_:
                began = time.time()
                stage.choose_target()
                _, inject = kinds[kind]
                faults.append(inject() or Fault(kind, began, time.time()))
                time.sleep(rng.uniform(0.05, 0.3))
                actors.restart_exited()
            # The last chunk of each producer may stay unanswered, and so not count as accepted.
            published = queues[BULK].inspect().counters["published"] - 2 * workload.CHUNK_SIZE[BULK]
            if len(faults) >= fault_count and published >= messages:
                deadline = min(deadline, time.monotonic() + wait_seconds)
                missing_scripts = totals.scripts_never_run(
                    read_script_counts(folder), stage.replicas
                )
                if not missing_scripts or time.monotonic() >= deadline:
                    break
        summaries = _empty_queues(actors, queues, wait_seconds)
        losses = totals.false_loss_findings(client)

    (folder / "faults.txt").write_text("".join(f"{fault}\n" for fault in faults))
    gc.disable()  # the garbage collector would scan millions of records again and again
    try:
        return _check_rules(folder, actors, faults, summaries, losses, stage.replicas)
    finally:
        gc.enable()


def _empty_queues(actors, queues, wait_seconds):
    """Stop publishing, wait until the queues are empty, and return their summaries.

    The queues are read in the order in which messages flow, so that a message that moves between
    two reads is not missed.
    """
    actors.wind_down()
    deadline = time.monotonic() + wait_seconds
    while True:
        actors.restart_exited()
        summaries = {name: queue.inspect() for name, queue in queues.items()}
        if not any(map(totals.count_unfinished, summaries.values())) or time.monotonic() > deadline:
            return summaries
        time.sleep(0.1)


def _check_rules(folder, actors, injected, summaries, losses, replicas):
    history, scripts = History(folder, actors.ended_at), read_script_counts(folder)
    faults, violations, repeats = Faults(injected, history), defaultdict(list), Counter()
    for rule_name, case in itertools.chain(
        *(rule(history, faults) for rule in RULES),
        totals.counters_agree(history, summaries),
        (("a finding reports a loss", finding) for finding in losses),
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
            {name: len(queue_history.accepted) for name, queue_history in history.queues.items()}
        ),
        faults.counts,
        repeats,
        +calls,  # the plus drops the counts that are zero
        Counter({name: scripts[name] for name in totals.WRITING_SCRIPTS}),
        dict(violations),
    )
