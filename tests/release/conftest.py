import pytest

from tests.support.rig import Rig


@pytest.fixture(params=["standalone", "cluster"])
def empty_rig(request, box):
    """An empty queue on a private server or cluster, in the namespace of the recorded fixtures."""
    with Rig(getattr(box, request.param)(), namespace="qctl") as rig:
        rig.external_pushes = None
        yield rig
