"""RQ. Start with `system.py`.

A running job is in the started registry, the sorted set `wip`, scored by a deadline that its worker
renews. A job whose deadline has passed is stuck. Between the queue and the registry, a job's id is
briefly in the queue's intermediate list, where it stays if its worker dies at that moment.
"""
