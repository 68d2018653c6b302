"""Hypothesis strategies that several tests share."""

from hypothesis import strategies as st

_scalars = st.none() | st.booleans() | st.integers() | st.text(max_size=8)
_scalars |= st.floats(allow_nan=False, allow_infinity=False)
_names = st.sampled_from(["pid", "attempts", "payload", "data", "encoding"]) | st.text(max_size=5)


def _containers(values):
    return st.lists(values, max_size=4) | st.dictionaries(_names, values, max_size=4)


# JSON arrays and objects. Their member names are often the field names of an envelope.
documents = _containers(st.recursive(_scalars, _containers, max_leaves=8))
