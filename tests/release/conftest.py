import pytest

from tests.support.rig import Rig


@pytest.fixture(params=["standalone", "cluster"])
def empty(request, box):
    """A server of its own, with the namespace that the fixtures were recorded in."""
    with Rig(getattr(box, request.param)(), namespace="qctl") as rig:
        rig.foreign = None
        yield rig
