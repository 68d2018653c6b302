"""The queues, limits and message ids of the campaign. The actors and the rules share them."""

NAMESPACE = "chaos"
LEASE = 2.0

# BULK is a plain queue, and gets most of the messages. KEYED has ordering keys and tracking. The
# operator moves some messages from KEYED to SPARE. The jobs of KEYED and SPARE hand on to NEXT.
BULK, KEYED, SPARE, NEXT = "bulk", "keyed", "spare", "next"
# ROWS gets batches, whose completions go to REPORTS. TIMED has schedules, and LATEST gets
# `publish --replace`. CANARY has a single worker, and the monitor asks for its verdict.
ROWS, REPORTS, TIMED, LATEST, CANARY = "rows", "reports", "timed", "latest", "canary"
QUEUES = BULK, KEYED, SPARE, NEXT, ROWS, REPORTS, TIMED, LATEST, CANARY
# The commits of the releases that serve these queues first. They write formats 1 and 2.
OLD_RELEASES = {BULK: "eb17cd7", KEYED: "3f8c869", SPARE: "3f8c869", NEXT: "3f8c869"}

MAX_RUNNING = 8  # the limit of KEYED
RATE, BURST = 80, 5  # the limits of NEXT; the rate is in claims a second

SCHEDULES = "a", "b", "c"
SCHEDULE_OPTIONS = {"every": 1, "missed": "all", "overlap": "allow"}  # so that no tick is skipped
MAX_AGE = 2  # the monitor's threshold for the backlog of CANARY, in seconds

_BACKOFF = {"backoff": (0.02, 0.1)}
POLICIES = dict.fromkeys(QUEUES, _BACKOFF | {"max_attempts": 3})
POLICIES[BULK] = POLICIES[CANARY] = _BACKOFF | {"max_attempts": 1000}
POLICIES[KEYED] = POLICIES[KEYED] | {"track": True, "max_running": MAX_RUNNING}
POLICIES[SPARE] = POLICIES[SPARE] | {"track": True}
POLICIES[NEXT] = POLICIES[NEXT] | {"rate": f"{RATE}/s", "burst": BURST}

CHUNK_SIZE = {BULK: 500, KEYED: 80, ROWS: 10, CANARY: 1}  # a chunk of ROWS is one batch
ORDERING_KEY_COUNT = 20
DELAY = 0.2


def ids_of(producer, queue, chunk):
    return [
        f"{producer}.{n}" for n in range(chunk * CHUNK_SIZE[queue], (chunk + 1) * CHUNK_SIZE[queue])
    ]


def number_of(id):
    return int(id.rpartition(".")[2])


def added_id(id):
    """Return the id of the message that this job of ROWS adds to its batch, or None."""
    return f"{id}+" if id.endswith("0") else None


def key_of(id):
    return f"k{number_of(id) % ORDERING_KEY_COUNT}"


def delay_of(chunk):
    return DELAY if chunk % 23 == 5 else 0
