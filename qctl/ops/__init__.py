"""One module for each operation, named for its command."""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from qctl.ops import ack as ack
    from qctl.ops import cancel as cancel
    from qctl.ops import claim as claim
    from qctl.ops import config as config
    from qctl.ops import delete as delete
    from qctl.ops import drain as drain
    from qctl.ops import edit as edit
    from qctl.ops import export as export
    from qctl.ops import import_ as import_
    from qctl.ops import move as move
    from qctl.ops import pause as pause
    from qctl.ops import publish as publish
    from qctl.ops import publish_lines as publish_lines
    from qctl.ops import purge as purge
    from qctl.ops import quarantine as quarantine
    from qctl.ops import reclaim as reclaim
    from qctl.ops import reject as reject
    from qctl.ops import release as release
    from qctl.ops import renew as renew
    from qctl.ops import retry as retry
else:

    def __getattr__(name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return import_module(f"qctl.ops.{name}")
