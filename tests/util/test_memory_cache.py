import pickle

import pytest

from arrowpipes._util import budgets
from arrowpipes._util.memory_cache import MemoryCache


def three_eighths(value):
    return budgets.MEMORY_CACHE * 3 // 8


def test_all_parts_share_one_budget_and_the_least_recently_used_goes():
    one, other = MemoryCache(), MemoryCache()
    one.get("a", lambda: 1, three_eighths)
    other.get("a", lambda: 2, three_eighths)
    assert one.get("a", pytest.fail) == 1
    one.get("b", lambda: 3, three_eighths)
    assert (dict(one.entries), dict(other.entries)) == ({"a": 1, "b": 3}, {})


def test_a_value_larger_than_the_budget_is_given_and_not_kept():
    part = MemoryCache()
    assert part.get("a", lambda: 1, lambda value: budgets.MEMORY_CACHE + 1) == 1
    assert not part.entries


def test_a_part_keeps_its_own_limit_and_is_pickled_empty():
    part = MemoryCache(2)
    part.get("old", lambda: None)
    part = pickle.loads(pickle.dumps(part))
    assert not part.entries
    for key in "abac":
        part.get(key, lambda: None)
    assert list(part.entries) == ["a", "c"]
    assert part.get("a", pytest.fail) is None
