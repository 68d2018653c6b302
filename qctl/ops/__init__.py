"""The logic of each command, in a module named after the command.

A method of `qctl.api` calls the function of the same name here: `Queue.purge` calls
`ops.purge.purge`. The function checks its arguments, and then does the work. The docstring of the
public method describes the arguments.

Some modules are not named after a command:

- `publish_lines` publishes a file, `messages` is the listing of `inspect`, and `stuck` is the
  listing of `survey`.
- `dispatch` is the worker's combined settle and claim.
- `fire` publishes the due ticks of schedules. `publish_batch` opens and closes a batch, and
  `batches` reads batches and waits for them.
- `import_records` checks the records of a file for `import_`, and `import_rescue` restores the
  backup of a rescue.
- `rescue_target` finds the queue for `rescue`, `rescue_backup` writes the backup, and
  `rescue_every` repeats the rescue.
- `discover`, `all_queues` and `not_found` find queues for the other modules.

`ops.NAME` imports that module on first use, so that a command loads only the code that it runs.
"""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from qctl.ops import ack as ack
    from qctl.ops import all_queues as all_queues
    from qctl.ops import batches as batches
    from qctl.ops import cancel as cancel
    from qctl.ops import claim as claim
    from qctl.ops import config as config
    from qctl.ops import delete as delete
    from qctl.ops import discover as discover
    from qctl.ops import drain as drain
    from qctl.ops import edit as edit
    from qctl.ops import export as export
    from qctl.ops import import_ as import_
    from qctl.ops import import_rescue as import_rescue
    from qctl.ops import inspect as inspect
    from qctl.ops import log as log
    from qctl.ops import messages as messages
    from qctl.ops import move as move
    from qctl.ops import not_found as not_found
    from qctl.ops import pause as pause
    from qctl.ops import publish as publish
    from qctl.ops import publish_lines as publish_lines
    from qctl.ops import purge as purge
    from qctl.ops import quarantine as quarantine
    from qctl.ops import reclaim as reclaim
    from qctl.ops import reject as reject
    from qctl.ops import release as release
    from qctl.ops import renew as renew
    from qctl.ops import rescue as rescue
    from qctl.ops import rescue_every as rescue_every
    from qctl.ops import rescue_target as rescue_target
    from qctl.ops import retry as retry
    from qctl.ops import schedule as schedule
    from qctl.ops import status as status
    from qctl.ops import wait as wait
    from qctl.ops import workers as workers
else:

    def __getattr__(name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return import_module(f"qctl.ops.{name}")
