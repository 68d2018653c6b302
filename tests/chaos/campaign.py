"""Runs actors on one stage, injects faults until there were enough, and has the history judged."""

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
from tests.chaos import terms
from tests.chaos.cast import Cast
from tests.chaos.faults import Fault, Faults
from tests.chaos.history import History, scripts_run
from tests.chaos.rules import answers, deliveries, jobs, totals, turns
from tests.chaos.stages import STAGES
from tests.chaos.terms import BULK, KEYED, NAMESPACE, NEXT, QUEUES, SPARE

RULES = (
    *(deliveries.publishes_once, deliveries.loses_nothing, deliveries.keeps_delays),
    deliveries.fences,
    *(jobs.acks_follow_success, jobs.processes_end_with_their_job, jobs.hands_on_what_was_acked),
    *(turns.keys_run_in_order, turns.max_running_holds, turns.rate_holds),
    *(answers.cancels_are_final, answers.stories_are_true, answers.exports_are_whole),
)
_BACKOFF = 0.02, 0.1
_POLICIES = {
    BULK: {"max_attempts": 1000},
    KEYED: {"max_attempts": 3, "track": True, "max_running": terms.MAX_RUNNING},
    SPARE: {"max_attempts": 3, "track": True},
    NEXT: {"max_attempts": 3, "rate": f"{terms.RATE}/s", "burst": terms.BURST},
}


@dataclass
class Report:
    """`violations` maps each broken rule to what broke it. The rest count by kind."""

    messages: Counter
    faults: Counter
    repeats: Counter
    calls: Counter
    scripts: Counter
    violations: dict


def deck(weights, size, chance):
    """Fault kinds without end, in shuffled rounds of about `size` that each have every kind."""
    total = sum(weights.values())
    kinds = [kind for kind, w in weights.items() for _ in range(max(1, round(size * w / total)))]
    while True:
        yield chance.sample(kinds, len(kinds))


def run(stage_name, folder, messages, fault_count, seed, plant="", only=None, patience=120):
    """`only` limits the faults to those kinds.

    `patience` is the seconds for the last scripts to run, and again for the queues to be emptied.
    """
    chance, faults = random.Random(f"{seed} {stage_name}"), []
    folder.mkdir(parents=True)
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:  # as in the background; workers inherit it
            signal.signal(number, lambda *_: None)
    with contextlib.ExitStack() as cleanup:
        box = cleanup.enter_context(Sandbox())
        stage = STAGES[stage_name](
            box, [QueueKeys(NAMESPACE, name).pending for name in QUEUES], chance
        )
        cleanup.callback(stage.close)
        client = qctl.connect(stage.direct_url, namespace=NAMESPACE, timeout=30)
        queues = {name: cleanup.enter_context(client).queue(name) for name in QUEUES}
        for name, queue in queues.items():
            queue.config(backoff=_BACKOFF, **_POLICIES[name])
        cast = Cast(stage, folder, plant, chance, faults)
        cleanup.callback(cast.close)
        wait_until(lambda: queues[KEYED].inspect().counters["acked"], "the first ack")

        kinds = {k: v for k, v in (stage.faults() | cast.faults()).items() if not only or k in only}
        weights = {kind: weight for kind, (weight, _) in kinds.items()}
        give_up = math.inf  # on the scripts that have not run yet
        for round_ in deck(weights, min(fault_count, 40), chance):
            for kind in round_:
                began = time.time()
                stage.aim()
                faults.append(kinds[kind][1]() or Fault(kind, began, time.time()))
                time.sleep(chance.uniform(0.05, 0.3))
                cast.restart_the_dead()
            # The last batch of each producer may stay unanswered, and so not count as accepted.
            published = queues[BULK].inspect().counters["published"] - 2 * terms.BATCH[BULK]
            if len(faults) >= fault_count and published >= messages:
                give_up = min(give_up, time.monotonic() + patience)
                idle = totals.never_run(scripts_run(folder), stage.replicas)
                if not idle or time.monotonic() >= give_up:
                    break
        summaries = _work_off(cast, queues, patience)
        losses = totals.false_losses(client)

    (folder / "faults.txt").write_text("".join(f"{fault}\n" for fault in faults))
    gc.disable()  # it would walk millions of records again and again
    try:
        return _judge(folder, cast, faults, summaries, losses, stage.replicas)
    finally:
        gc.enable()


def _work_off(cast, queues, patience):
    """The queues are read in the order in which messages flow."""
    cast.calm_down()
    give_up = time.monotonic() + patience
    while True:
        cast.restart_the_dead()
        summaries = {name: queue.inspect() for name, queue in queues.items()}
        if not any(map(totals.unfinished, summaries.values())) or time.monotonic() > give_up:
            return summaries
        time.sleep(0.1)


def _judge(folder, cast, injected, summaries, losses, replicas):
    history, scripts = History(folder, cast.ends), scripts_run(folder)
    faults, violations, repeats = Faults(injected, history), defaultdict(list), Counter()
    for broken, case in itertools.chain(
        *(rule(history, faults) for rule in RULES),
        totals.counters_agree(history, summaries),
        (("a finding reports a loss", finding) for finding in losses),
        (("a script never ran", name) for name in totals.never_run(scripts, replicas)),
        (("an actor ended", how) for pid, how in cast.exits.items() if pid not in faults.killed),
    ):
        violations[broken].append(case)
    for cause, case in deliveries.repeats(history, faults):
        repeats.update([cause]) if cause else violations["unexplained repeat"].append(case)
    calls = Counter({name: len(found) for name, found in history.exchanges.items()})
    calls["jobs"] = sum(delivery.by_worker for delivery in history.by_receipt.values())
    del calls["sweep"]
    return Report(
        Counter({name: len(track.accepted) for name, track in history.tracks.items()}),
        faults.counts,
        repeats,
        +calls,
        Counter({name: scripts[name] for name in totals.WRITING}),
        dict(violations),
    )
