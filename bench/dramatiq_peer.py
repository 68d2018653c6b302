"""A Dramatiq application with an empty actor. As a script, it publishes each line of a file."""

import json
import os
import sys

import dramatiq
from dramatiq.brokers.redis import RedisBroker

dramatiq.set_broker(RedisBroker(url=os.environ["BROKER"]))


@dramatiq.actor
def nothing(payload: object) -> None: ...


if __name__ == "__main__":
    with open(sys.argv[1]) as file:
        for line in file:
            nothing.send(json.loads(line))
