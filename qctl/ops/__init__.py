"""The operations on a queue, as coroutines of its `Store`. `qctl.aio` is their public face.

`ops.NAME` loads a module when it is first used, so that a command's start pays only for its own.
"""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from qctl.ops import cancel as cancel
    from qctl.ops import claim as claim
    from qctl.ops import config as config
    from qctl.ops import delete as delete
    from qctl.ops import edit as edit
    from qctl.ops import export as export
    from qctl.ops import filters as filters
    from qctl.ops import hand_on as hand_on
    from qctl.ops import import_ as import_
    from qctl.ops import journal as journal
    from qctl.ops import listing as listing
    from qctl.ops import move as move
    from qctl.ops import publish as publish
    from qctl.ops import publish_lines as publish_lines
    from qctl.ops import purge as purge
    from qctl.ops import quarantine as quarantine
    from qctl.ops import reclaim as reclaim
    from qctl.ops import retry as retry
    from qctl.ops import settle as settle
    from qctl.ops import summary as summary
    from qctl.ops import workers as workers
else:

    def __getattr__(name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return import_module(f"qctl.ops.{name}")
