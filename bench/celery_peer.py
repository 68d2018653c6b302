"""A Celery application with an empty task. As a script, it publishes each line of a file."""

import json
import os
import sys

from celery import Celery

app = Celery(broker=os.environ["BROKER"])
app.conf.update(task_acks_late=True, task_ignore_result=True)


@app.task(name="nothing")
def nothing(payload: object) -> None: ...


if __name__ == "__main__":
    with open(sys.argv[1]) as file:
        for line in file:
            nothing.delay(json.loads(line))
