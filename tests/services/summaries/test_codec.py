"""A summary comes back as it was, and no data makes anything but a summary."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.services.monitoring.groupings import segment_of
from app.services.summaries.codec import decode, encode

PLAIN = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats() | st.text() | st.binary()
VALUES = st.recursive(
    PLAIN, lambda of: st.lists(of) | st.tuples(of, of) | st.dictionaries(st.integers(0, 9), of), max_leaves=8
)


@settings(derandomize=True, deadline=None, database=None, max_examples=25)
@given(VALUES)
def test_values_keep_their_types(value):
    assert repr(decode(encode(value))) == repr(value)


def test_arrays_keep_their_type_and_shape():
    records = np.ones(3, [("first", "i8"), ("sums", "f8", 4)])
    for array in (np.arange(6).reshape(2, 3).T, np.empty((0, 4)), records, np.full(10_000, 2**63, np.uint64)):
        np.testing.assert_array_equal(decode(encode(array)), array, strict=True)


def test_segments_keep_their_order_and_their_values():
    keys = decode(encode([segment_of(value) for value in (None, "b", 10, 9.5, True)]))
    assert [key.order[1] for key in sorted(keys)] == [True, 9.5, 10, "b", None]


@pytest.mark.parametrize("data", [b"", b"\x91\xa6system", b"\x90", b"\x94\xadnumpy.ndarray\xa2|O\xc4\x0812345678\x01"])
def test_other_data_is_refused(data):
    with pytest.raises(ValueError, match=r"no summary|OBJECT"):
        decode(data)
