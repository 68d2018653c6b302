"""The public face of one queue.

What a publish does not need loads on first use.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from qctl.aio.administering import Administering
from qctl.aio.consuming import Consuming
from qctl.aio.looking import Looking
from qctl.aio.producing import Producing
from qctl.aio.recovering import Recovering

if TYPE_CHECKING:
    from qctl.aio.utopia import Utopia


class Queue(Producing, Consuming, Recovering, Looking, Administering):
    """One queue. Get it from `Client.queue`. A claim is given as a `Claim` or its receipt."""

    @property
    def utopia(self) -> Utopia:
        """What the workers of utopia-php/queue hold of this queue."""
        from qctl.aio.utopia import Utopia

        return Utopia(self._store)

    def __repr__(self) -> str:
        return f"<qctl.aio.Queue {self.name!r} in {self._store.namespace!r}>"
