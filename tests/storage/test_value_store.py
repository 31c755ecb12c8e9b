"""The values that a fit's tasks share."""

import numpy as np
import pytest

from bvdask.storage.value_store import ValueStore

ARRAYS = [
    np.arange(24.0).reshape(6, 4).T,
    np.array([(1, 2.5), (3, 4.5), (5, 6.5)], [("count", "i4"), ("weight", "f8")]),
    np.zeros((0, 3), np.int8),
    np.array([True, False, True]),
]


@pytest.fixture
def store(directory):
    return ValueStore.create(directory)


def test_an_array_is_read_whole_or_by_rows(store):
    for array in ARRAYS:
        store.write("array", array)
        np.testing.assert_array_equal(store.read("array"), array, strict=True)
        assert store.read("array").flags.writeable
        for start, stop in [(1, 3), (2, 99), (99, 100)]:
            np.testing.assert_array_equal(store.read_rows("array", start, stop), array[start:stop])


def test_other_values_are_pickled(store):
    store.write("value", {"function": lambda x: x + 1, "large": np.arange(10**5)})
    value = store.read("value")
    assert (value["function"](1), value["large"].sum()) == (2, sum(range(10**5)))
    store.remove("value", "absent")
    with pytest.raises(FileNotFoundError):
        store.read("value")


def test_a_write_does_not_recreate_a_deleted_store(store):
    store.directory.remove_tree()
    with pytest.raises(FileNotFoundError, match="has been deleted"):
        store.write("late", 1)
    assert not store.directory.exists()
