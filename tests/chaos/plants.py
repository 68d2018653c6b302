"""Bugs to plant in the actors, to show that the checker sees them."""

from qctl import OutcomeUnknown
from qctl.connection import scripts
from qctl.connection.transport import Transport

# Lua module, a line of it, and what replaces that.
_EDITS = {
    "no-fence": (
        "lib.settle",
        'statuses[i] = known and "already" or fate(receipt)',
        'statuses[i] = known and "already" or "acked"',
    ),
    "lossy-reclaim": ("reclaim", "pending.push(envelopes)", ""),
    "no-id-record": ("lib.publish", 'bounds.call("HSET", keys.ids, records)', ""),
    "early-reclaim": (
        "lib.take",
        "local deadline = lease > 0 and clock.ms + lease or 0",
        "local deadline = clock.ms + (clock.ms % 4 == 0 and 1 or lease)",
    ),
}
NAMES = (*_EDITS, "replay")


def apply(name):
    if name in _EDITS:
        module, line, replacement = _EDITS[name]
        read = scripts.read
        assert line in read(module)
        scripts.read = lambda m: read(m).replace(line, replacement) if m == module else read(m)
    elif name == "replay":
        run = Transport.run

        async def replaying(transport, call, sent=None):
            try:
                return await run(transport, call, sent)
            except OutcomeUnknown:
                return await run(transport, call)

        Transport.run = replaying
