"""The keys that PHP workers (unmodified utopia-php/queue workers) keep beside the pending list.

Utopia calls a message's id its *pid*, and a message's envelope is its *body* here. Every key is
named NAMESPACE.PART.QUEUE, and the keys of one job add .PID. The parts are:

    processing, failed, dead   lists of pids, pushed at the left
    poison                     a list of the envelopes that a worker could not read
    jobs.PID                   the body of a job that a worker has taken
    claims.PID, owners.PID     the heartbeat and the owner of a running job, after version 1.4
    reservations               a sorted set of reservation keys, scored by deadline
    reservations.TOKEN         a reservation: envelopes that a worker has popped and not claimed
    pending.HEX                a coalescing marker: the pid of the message with a coalescing key
    stats.NAME                 counters

An entry's *depth* is its position in a list, counted from the right, oldest end.
"""
