"""The program that a child of `work --call` runs. It imports no Redis client, to start quickly.

main.py loads the application, and then serves jobs with functions.py or coroutines.py. The worker
uses messages.py, step_marker.py and target.py too.
"""
