"""What the actors and the rules agree on."""

NAMESPACE = "chaos"
LEASE = 2.0

# BULK stays in format 1. KEYED tracks, and operators move messages from it to SPARE. The jobs of
# both hand on to NEXT.
BULK, KEYED, SPARE, NEXT = QUEUES = "bulk", "keyed", "spare", "next"
MAX_RUNNING = 8  # of KEYED
RATE, BURST = 80, 5  # of NEXT, a second

BATCH = {BULK: 500, KEYED: 80}
KEYS = 20
DELAY = 0.2


def ids_of(producer, queue, batch):
    return [f"{producer}.{n}" for n in range(batch * BATCH[queue], (batch + 1) * BATCH[queue])]


def number_of(id):
    return int(id.rpartition(".")[2])


def key_of(id):
    return f"k{number_of(id) % KEYS}"


def delay_of(batch):
    return DELAY if batch % 23 == 5 else 0
