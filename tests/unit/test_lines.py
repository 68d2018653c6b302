import tempfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qctl.input import lines


def read(data, longest=100, chunk=4):
    with tempfile.TemporaryFile() as file, pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "_CHUNK", chunk)
        file.write(data)
        file.seek(0)
        return [line for found in lines.LineReader(file, longest) for line in found]


@given(
    st.lists(st.text("a{é😀\u010a ", min_size=1, max_size=9), min_size=1, max_size=6),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.integers(1, 20),
)
def test_lines_are_the_same_however_they_are_saved_and_read(texts, ending, final, codec, chunk):
    data = (ending.join(texts) + ending * final).encode(codec)
    assert read(data, chunk=chunk) == [text.encode() for text in texts]


@pytest.mark.parametrize("chunk", [1, 3, 5, 100])
def test_a_long_line_is_none_once_and_the_next_is_whole(chunk):
    found = read(b"12345\r\n123456\n" + b"x" * 30 + b"\nok\n1234567", longest=5, chunk=chunk)
    assert found == [b"12345", None, None, b"ok", None]
