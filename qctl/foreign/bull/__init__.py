"""BullMQ, and classic Bull, from which BullMQ descends. `base.py` has what the two share.

A running job's id is in the list `active`, and the job has a lock key that its worker renews. A
worker cannot finish a job without the lock, so an active job with no lock is stuck.
"""
