"""Runs one actor, which is a client process under test.

Usage: python -m tests.chaos.actors ROLE QUEUE HISTORY_FILE REPLICAS PLANT

The modules are imported late, because a bug must be planted before its module is imported.
"""

import sys
from importlib import import_module

MODULE_BY_ROLE = {
    "producer": "clients",
    "consumer": "clients",
    "sweeper": "clients",
    "watcher": "clients",
    "commands": "workers",
    "functions": "workers",
    "coroutines": "workers",
    "operator": "operator",
}

role, queue, path, replicas, plant = sys.argv[1:]
if plant:
    import_module("tests.chaos.plants").apply(plant)
actor = import_module("tests.chaos.actors.actor").Actor(queue, path, int(replicas))
import_module("tests.chaos.actors.script_counts").install(actor)
getattr(import_module(f"tests.chaos.actors.{MODULE_BY_ROLE[role]}"), role)(actor)
