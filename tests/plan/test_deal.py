"""Dealing rows to lanes, in integers alone."""

from itertools import count, product
from unittest import mock

import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st
from stage_helpers import numbers

from arrowpipes._arrow.rows import Rows
from arrowpipes._flow.lane import Lane, PassContext, Stop
from arrowpipes._flow.nodes.base import Node
from arrowpipes._flow.nodes.leftovers import remainder
from arrowpipes._flow.positions import START, Position
from arrowpipes._migrate import laps
from arrowpipes._plan.deal import Deal, DealSpec, can_deal
from arrowpipes._plan.shares import LaneShare, deal_shares


def batches_of(node, deal, batches):
    """The ids in the first batches."""
    for batch in range(min(batches, deal.batches)):
        lane = batch % deal.spec.lanes
        reader = node.reader(lane_of(deal, lane), Position(None, deal.given(lane, batch)))
        yield reader.take(deal.size(batch)).rows.column(0).to_pylist()


def lane_of(deal, index):
    return Lane(PassContext(), index, deal.spec.lanes, None if deal.rows is None else deal.span(index))


def stops_of(deal, batches):
    stops = [Stop(lane_of(deal, lane), Position(None, deal.given(lane, batches))) for lane in range(deal.spec.lanes)]
    return stops if deal.rows is None else [*stops, Stop(lane_of(deal, deal.spec.lanes), START)]


class Counting(Node):
    """Endless rows, in which each lane counts up from a million times its index."""

    endless, extent = True, 1

    def rows(self, lane, skip):
        for start in count(1_000_000 * lane.index + skip, 50):
            yield Rows.of(pa.table({"id": np.arange(start, start + 50)}), False, str)


def test_a_deal_has_every_row_once_in_the_fewest_equal_steps():
    grid = product([*range(40), 127, 1000, 1011], range(1, 9), range(1, 5), (1, 2, 3, 128), (False, True))
    for rows, ranks, workers, size, drop_last in grid:
        shape = DealSpec(ranks * workers, ranks, size, drop_last)
        possible = drop_last or any(steps * ranks <= rows <= steps * ranks * size for steps in range(rows + 1))
        assert can_deal(rows, shape) == possible
        if not possible:
            continue
        deal = Deal(rows, shape)
        sizes = [deal.size(batch) for batch in range(deal.batches)]
        steps = rows // (ranks * size) if drop_last else -(-rows // (ranks * size))
        assert len(sizes) == steps * ranks and sum(sizes) == (steps * ranks * size if drop_last else rows)
        assert sizes == sorted(sizes, reverse=True) and all(1 <= each <= size for each in sizes)
        assert set(sizes[: -2 * ranks]) <= {size}
        edges = np.cumsum([0, *(sum(sizes[lane :: shape.lanes]) for lane in range(shape.lanes))]).tolist()
        assert [deal.span(lane) for lane in range(shape.lanes + 1)] == list(zip(edges, [*edges[1:], rows]))


LEGS = st.lists(
    st.tuples(st.integers(1, 8), st.integers(1, 4), st.integers(1, 9), st.booleans(), st.integers(0, 5)), max_size=4
)


@given(st.integers(0, 500), LEGS)
def test_routes_give_every_row_once_over_repeated_changes(rows, legs):
    node, seen = numbers(0, rows)._program.node, []
    for ranks, workers, size, drop_last, steps in [*legs, (1, 3, 4, False, rows)]:
        spec = DealSpec(ranks * workers, ranks, size, drop_last)
        if can_deal(node.length, spec):
            deal = Deal(node.length, spec)
            seen += [row for batch in batches_of(node, deal, steps * ranks) for row in batch]
            node = remainder(node, stops_of(deal, steps * ranks))
            assert node.length == deal.rows_left(steps * ranks) == rows - len(seen)
    assert sorted(seen) == list(range(rows))


@settings(max_examples=25)
@given(LEGS)
def test_the_laps_of_version_1_neither_repeat_nor_pass_over_a_row(legs):
    node, stops, seen = Counting(), None, []
    with mock.patch.object(laps, "LAP_ROWS", 16):
        for ranks, workers, size, _, steps in [(2, 2, 3, False, 2), *legs, (1, 1, 100, False, 12)]:
            deal = Deal(None, DealSpec(ranks * workers, ranks, size, False))
            node = laps.Laps(node, stops, deal.spec.lanes) if stops else node
            seen += [row for batch in batches_of(node, deal, steps * ranks) for row in batch]
            stops = stops_of(deal, steps * ranks)
    assert len(set(seen)) == len(seen)
    assert {1_000_000 * lane + row for lane, row in product(range(4), range(10))} <= set(seen)


@given(st.lists(st.integers(1, 12), min_size=2, max_size=5))
def test_strands_share_out_every_row_once_and_evenly(counts):
    strands = [LaneShare(lane, counts[0]) for lane in range(counts[0])]
    for lanes in counts[1:]:
        dealt = deal_shares(strands, lanes)
        strands = [strand for each in dealt for strand in each]
    times, shares = np.zeros((counts[0], 2000), int), []
    for each in dealt:
        before = times.sum()
        for strand in each:
            own = strand.own_rows(12345, 2000)
            times[strand.lane, slice(None) if own is None else own] += 1
        shares.append(times.sum() - before)
    assert (times == 1).all() and max(shares) - min(shares) <= 40
