"""What operations cost a server, counted in scripts and commands so that no test is timed."""

import contextlib

from qctl.connection.store import Store
from qctl.connection.transport import Transport


def commands_so_far(node):
    stats = node.info("commandstats")
    return sum(each["calls"] for name, each in stats.items() if name != "cmdstat_info")


@contextlib.contextmanager
def counted(rig, monkeypatch):
    """Gives a list that gets the name of each script, and how many commands that run has made."""
    runs, names, call, run = [], {}, Store.build_call, Transport.run

    def naming(store, script, *arguments, **options):
        made = call(store, script, *arguments, **options)
        names[made.command[1]] = script
        return made

    async def counting(transport, made, *arguments):
        before = commands_so_far(rig.redis)
        reply = await run(transport, made, *arguments)
        if made.script_source:
            runs.append((names[made.command[1]], commands_so_far(rig.redis) - before))
        return reply

    with monkeypatch.context() as patch:
        patch.setattr(Store, "build_call", naming)
        patch.setattr(Transport, "run", counting)
        yield runs
