"""Runs jobs in children: long-lived processes that the worker keeps, and talks to through pipes.

The worker alone has the receipts and talks to Redis. So a child that spins or blocks loses no
lease, and the worker can always kill the child.

From the top down:

- `ChildRunner` (runner.py) gives jobs to children, and starts and replaces the children.
- `Child` (child.py) knows which jobs one child has, and what those jobs cost if the child ends.
  `PersistentChild` (persistent.py) is the kind for `--persistent`, which speaks lines of JSON.
  `CallChild` (call.py) is the kind for `--call`, which runs the program in python/.
- `ChildProcess` (process.py) has one child's pipes, and signals the child's processes.
"""

ANSWER_DESCRIPTOR = 3  # the file descriptor on which a child answers
