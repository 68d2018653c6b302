"""The queues, limits and message ids of the campaign. The actors and the rules share them."""

NAMESPACE = "chaos"
LEASE = 2.0

# BULK is a plain queue, and gets most of the messages. KEYED has ordering keys and tracking. The
# operator moves some messages from KEYED to SPARE. The jobs of KEYED and SPARE hand on to NEXT.
BULK, KEYED, SPARE, NEXT = QUEUES = "bulk", "keyed", "spare", "next"
MAX_RUNNING = 8  # the limit of KEYED
RATE, BURST = 80, 5  # the limits of NEXT; the rate is in claims a second

CHUNK_SIZE = {BULK: 500, KEYED: 80}
ORDERING_KEY_COUNT = 20
DELAY = 0.2


def ids_of(producer, queue, chunk):
    return [
        f"{producer}.{n}" for n in range(chunk * CHUNK_SIZE[queue], (chunk + 1) * CHUNK_SIZE[queue])
    ]


def number_of(id):
    return int(id.rpartition(".")[2])


def key_of(id):
    return f"k{number_of(id) % ORDERING_KEY_COUNT}"


def delay_of(chunk):
    return DELAY if chunk % 23 == 5 else 0
