import itertools
from functools import reduce

import pytest

from callsheet import paths

KEYS = ["a", "退款", 0, 12, paths.FALLBACK, paths.COMPENSATE]


def test_a_path_gives_back_its_keys_and_its_parent():
    for rest in itertools.product(KEYS, repeat=3):
        keys = ["top", *rest]
        above = reduce(paths.join, keys[:-1], "")
        path = paths.join(above, keys[-1])
        assert (paths.split(path), paths.parent(path), paths.is_below(path, above)) == (keys, above, True)


@pytest.mark.parametrize(("path", "other"), [("ab", "a"), ("a", "a"), ("a[12]", "a[1]"), ("", "")])
def test_a_shared_prefix_is_not_ancestry(path, other):
    assert not paths.is_below(path, other)
