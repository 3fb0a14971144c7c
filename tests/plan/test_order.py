"""The integer functions behind order, mixing, packing, repeating and splitting."""

from fractions import Fraction
from itertools import pairwise, product

import numpy as np
import pytest

from arrowpipes._plan import mix, packing
from arrowpipes._plan.order import ReadPlan, groups, lane_slices, spread_order
from arrowpipes._plan.passes import pass_spans
from arrowpipes._plan.ranges import expand, offsets_of
from arrowpipes._plan.seeds import entropy, permutation
from arrowpipes._plan.split import Split

LAYOUTS = [[100], [1000, 10, 1], [0, 7, 0, 0, 9], [13] * 70, [1] * 5]
SCATTERS = [ReadPlan(16, 3, False), ReadPlan(200, 32, False), ReadPlan(1, 1, False), ReadPlan(16, 512, True)]
SCATTERS += [ReadPlan(16, 8, False, seeks=True), ReadPlan(40, 1024, False)]


def lane_rows(counts, span, lanes, scatter, skip=0):
    slices = lane_slices(counts, span, lanes, scatter, (0,))
    rounds = [each for group, passed in groups(slices, scatter, skip) for each in group.rounds(passed)]
    return [row for each in rounds for row in expand(offsets_of(counts)[each.block] + each.start, each.sizes).tolist()]


@pytest.mark.parametrize(("layout", "scatter"), list(product(LAYOUTS, SCATTERS)))
def test_lanes_tile_the_rows_and_read_each_block_forwards(layout, scatter):
    counts = np.array(layout)
    for lanes in (1, 2, 5):
        spans = list(pairwise(sum(layout) * lane // lanes for lane in range(lanes + 1)))
        found = [lane_rows(counts, span, lanes, scatter) for span in spans]
        assert sorted(row for rows in found for row in rows) == list(range(sum(layout)))
        for span, rows in zip(spans, found):
            assert lane_rows(counts, span, lanes, scatter, len(rows) // 3) == rows[len(rows) // 3 :]
            blocks = np.searchsorted(offsets_of(counts), rows, "right")
            in_blocks = np.array(rows)[np.argsort(blocks, kind="stable")].tolist()
            assert scatter.cuts_blocks or in_blocks == sorted(rows)


def test_any_run_of_the_block_order_is_spread_over_the_files():
    for epoch in range(20):
        runs = np.sort(spread_order(1000, (epoch,)).reshape(-1, 50), axis=1)
        assert np.diff(runs, axis=1).max() <= 60  # 20 if they were even, and over 120 at random


def test_keys_that_add_up_alike_give_other_orders():
    assert len({tuple(permutation(20, key)) for key in [(1, 0), (0, 1), (1,), (10,)]}) == 4


def test_shares_only_grow_and_stay_near_their_weights():
    weights = [70, 0, 28, 2]
    shares = np.array([mix.apportion(count, weights) for count in range(500)])
    assert (shares.sum(axis=1) == np.arange(500)).all() and (np.diff(shares, axis=0) >= 0).all()
    assert np.abs(shares - np.outer(np.arange(500), weights) / 100).max() < 2
    assert mix.integer_weights([0.8, 0.2, 0]) == [4, 1, 0]


@pytest.mark.parametrize(("rows", "times", "lanes"), list(product([1, 5, 12], [1, 3, 7], [1, 2, 5])))
def test_lanes_tile_every_pass(rows, times, lanes):
    def taken(span, skip):
        parts = pass_spans(span, times, skip)
        return [(number, row) for number, (start, stop), passed in parts for row in range(start + passed, stop)]

    spans = list(pairwise(rows * times * lane // lanes for lane in range(lanes + 1)))
    assert sorted(each for span in spans for each in taken(span, 0)) == list(product(range(times), range(rows)))
    assert all(taken(span, 2) == taken(span, 0)[2:] for span in spans)


@pytest.mark.parametrize("place", [packing.concat, packing.best_fit])
def test_packing_places_every_token_once_and_overfills_no_row(place):
    sizes = np.random.default_rng(0).integers(0, 40, 500)
    document, start, size, row = place(sizes, 16)
    assert sorted(expand(offsets_of(sizes)[document] + start, size)) == list(range(sizes.sum()))
    assert np.bincount(row, size).min() > 0 and np.bincount(row, size).max() == 16


@pytest.mark.parametrize("fraction", [Fraction(1, 10), Fraction(1, 2), Fraction(7, 9), Fraction(123456789, 10**9)])
@pytest.mark.parametrize("first", [0, 10**12])
def test_a_split_is_counted_without_looking_at_rows(fraction, first):
    rows = np.arange(first, first + 1000)
    held, kept = (Split(fraction, 3, held_out) for held_out in (True, False))
    assert (held.holds(rows) != kept.holds(rows)).all() and abs(held.holds(rows).sum() - 1000 * fraction) <= 2
    for side in (held, kept):
        assert (np.diff(side.count_before(rows)) == side.holds(rows)[:-1]).all()


@pytest.mark.parametrize("count", [4095, 4096, 4097, 65_536, 65_537, 700_001])
def test_a_permutation_is_numpys_with_the_core_and_without(both_ways, count):
    expected = np.random.RandomState(np.random.PCG64(entropy(("key", count)))).permutation(count)
    assert np.array_equal(permutation(count, ("key", count)), expected)
