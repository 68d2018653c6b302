"""Runs one actor, which is a client process under test.

Usage: python -m tests.chaos.actors ROLE QUEUE HISTORY_FILE REPLICAS PLANT RELEASE

RELEASE is the folder of an old release of qctl, or empty for this checkout. The modules are
imported late, because a release must be chosen and a bug must be planted first.
"""

import sys
from importlib import import_module

ROLES_BY_MODULE = {
    "clients": ("configurer", "producer", "consumer", "sweeper", "watcher"),
    "publishers": ("batcher", "replacer"),
    "workers": ("commands", "functions", "coroutines", "persistent", "call", "reliable"),
    "operator": ("operator",),
    "monitor": ("monitor",),
}

role, queue, path, replicas, plant, release = sys.argv[1:]
if release:
    sys.path.insert(0, release)
elif plant:
    import_module("tests.chaos.plants").apply(plant)
actor = import_module("tests.chaos.actors.actor").Actor(queue, path, int(replicas), bool(release))
if not release:
    import_module("tests.chaos.actors.script_counts").install(actor)
(module,) = (module for module, roles in ROLES_BY_MODULE.items() if role in roles)
getattr(import_module(f"tests.chaos.actors.{module}"), role)(actor)
