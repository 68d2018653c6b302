"""A process under test: `python -m tests.chaos.actors ROLE QUEUE HISTORY REPLICAS PLANT`."""

import sys
from importlib import import_module

MODULES = {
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
import_module("tests.chaos.actors.scripts").count(actor)
getattr(import_module(f"tests.chaos.actors.{MODULES[role]}"), role)(actor)
