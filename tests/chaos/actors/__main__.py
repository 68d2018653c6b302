"""A process under test: `python -m tests.chaos.actors ROLE QUEUE HISTORY REPLICAS PLANT`."""

import sys
from importlib import import_module
from pathlib import Path

import qctl

MODULES = {
    "producer": "clients",
    "consumer": "clients",
    "sweeper": "clients",
    "watcher": "clients",
    "commands": "workers",
    "functions": "workers",
    "coroutines": "workers",
    "worker": "released",
    "operator": "operator",
}

role, queue, path, replicas, plant = sys.argv[1:]
is_released = "Snooze" not in qctl.__all__
assert is_released == Path(path).name.startswith("released"), qctl.__file__
if plant:
    import_module("tests.chaos.plants").apply(plant)
actor = import_module("tests.chaos.actors.actor").Actor(queue, path, int(replicas))
if not is_released:
    import_module("tests.chaos.actors.scripts").count(actor)
getattr(import_module(f"tests.chaos.actors.{MODULES[role]}"), role)(actor)
