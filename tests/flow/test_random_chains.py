"""Random chains of stages give the rows that a model on lists gives, and continue exactly from any position."""

import json
import random
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from edit_helpers import Run
from stage_helpers import in_lanes, numbers, values
from view_helpers import resized

from arrowpipes import ArrowLoader, ArrowPipe, ArrowReader, NestedEncoder, View
from arrowpipes._flow.lane import Lane, PassContext
from arrowpipes._flow.positions import Position
from arrowpipes._plan import constants

STRATEGIES = ("first_exhausted", "all_exhausted", "all_exhausted_without_replacement")
SCHEMA = pa.schema([("id", pa.int64())])


def noisy(table, rng):
    return {"id": table["id"], "noise": rng.random(len(table))}


def doubled(table):
    return table.take(np.arange(2 * len(table)) // 2)


def as_lists(table):
    return {"id": pa.array([[each + 1] for each in table["id"].to_pylist()], pa.list_(pa.int64()))}


def unpacked(table):
    return {"id": pa.array([each - 1 for row in table["id"].to_pylist() for each in row if each], pa.int64())}


def source(rng):
    start = 1000 * rng.randrange(1000)
    ids = range(start, start + rng.choice([0, 1, 2, 7, 16, 23, 40]))
    if rng.random() < 0.2:
        return NestedEncoder(lambda: ({"id": each} for each in ids), SCHEMA), list(ids)
    pipe = numbers(ids.start, ids.stop, chunk=rng.choice([1, 5, 100]))
    pipe._program.node.source.row_bytes = rng.choice([8, 1 << 20, 1 << 21])  # large rows make every window small
    return pipe, list(ids)


def chain(rng, depth, exact):
    """A pipe and its rows in any order. Unless `exact`, it may drop or repeat some, and so only draws on those rows."""
    if not depth:
        return source(rng)
    pipe, rows = chain(rng, depth - 1, exact)
    stages = ["shuffle", "shuffle", "filter", "noise", "double", "repeat", "mux", "mux", "pack", "select"]
    match rng.choice(stages if exact else [*stages, "mux", "head", "endless", "split"]):
        case "shuffle":
            return pipe.arrow_shuffle(rng.choice([1, 4, 9, 100]), seed=rng.randrange(3)), rows
        case "filter":
            return pipe.arrow_filter(pc.bit_wise_and(pc.field("id"), 9) != 0), [each for each in rows if each & 9]
        case "noise":
            return pipe.arrow_map(noisy), rows
        case "double":
            return pipe.arrow_map(doubled, keeps_rows=False), rows * 2
        case "repeat":
            times = rng.randrange(4)
            return pipe.arrow_repeat(times), rows * times
        case "pack":
            packed = pipe.arrow_map(as_lists).arrow_pack(
                "id", 3, strategy=rng.choice(["concat", "best_fit"]), buffer_size=7
            )
            return packed.arrow_map(unpacked, keeps_rows=False), rows
        case "select":
            return pipe.arrow_select("id"), rows
        case "head":
            return pipe.arrow_head(rng.choice([0, 3, 30])), rows
        case "endless":
            other, more = chain(rng, 0, exact)
            endless = pipe.arrow_repeat().arrow_shuffle(6)
            if rng.random() < 0.5:
                return endless.arrow_head(50), rows
            mixed = endless.arrow_mux(other, stopping_strategy=rng.choice(STRATEGIES[:2]))
            return mixed.arrow_head(50) if not more else mixed, rows + more
        case "split":
            return (pipe if "head" in str(pipe) else pipe.arrow_split(0.3)[rng.randrange(2)]), rows
    other, more = (pipe, rows) if rng.random() < 0.2 else chain(rng, rng.randrange(depth), exact)
    strategy, shares = STRATEGIES[2] if exact else rng.choice(STRATEGIES), rng.choice([None, [1, 1], [0.7, 0.3]])
    if strategy == STRATEGIES[2] and not shares and len(rows) % 2:  # the default gives every row once too
        strategy = None
    return pipe.arrow_mux(other, probabilities=shares, stopping_strategy=strategy), rows + more


@pytest.mark.parametrize("seed", range(100))
def test_every_row_comes_once_over_any_lanes(seed):
    rng = random.Random(seed)
    pipe, rows = chain(rng, rng.randint(1, 4), exact=True)
    for lanes in (1, rng.choice([2, 3, 5])):
        found = [each for lane in in_lanes(pipe, lanes) for each in lane]
        assert Counter(found) == Counter(rows), pipe
    if not pipe._program.uncounted:
        assert len(pipe) == len(rows)


def drained(node, lane, position):
    """The rows from a position on, and the position after each."""
    rows, positions = [], []
    for piece in node.pieces(lane, Position(*position)):
        rows += [{"noise": None, **row} for row in piece.rows.table().to_pylist()]
        positions += map(piece.after, range(1, len(piece.rows) + 1))
    return rows, positions


def check_positions(rng, pipe, most):
    """It returns the ids of the lane that it chose."""
    node, lanes = pipe._program.node, rng.choice([1, 2, 3])
    lane = Lane(PassContext(epoch=rng.randrange(3)), rng.randrange(lanes), lanes)
    rows, positions = drained(node, lane, (None, 0))
    if node.length is not None:
        assert len(rows) == lane.size_of(node.length), pipe
    for done in range(len(rows), 0, -(len(rows) // most + 1)):
        position = json.loads(json.dumps(positions[done - 1]))
        rest, later = drained(node, lane, position)
        assert rest == rows[done:], (pipe, done)
        if rest:  # a resumed run can be resumed
            assert drained(node, lane, json.loads(json.dumps(later[0])))[0] == rest[1:], (pipe, done)
    return {row["id"] for row in rows}


@pytest.mark.parametrize("seed", range(100))
def test_a_node_continues_exactly_from_its_positions(seed):
    rng = random.Random(seed)
    pipe, allowed = chain(rng, rng.randint(1, 4), exact=False)
    assert check_positions(rng, pipe, most=24) <= set(allowed), pipe


def read_in_order(rng, folder):
    """A chain that ends in a cache, a head or a skip, which can't hand a shuffle on to its sources."""
    if rng.random() < 0.4:
        pipe = numbers(60, chunk=rng.choice([7, 100]))
        pipe = rng.choice([pipe.arrow_filter(pc.field("id") > 20), pipe.arrow_map(doubled, keeps_rows=False)])
        return pipe.arrow_cache(folder, key="one")
    pipe = chain(rng, rng.randint(1, 2), exact=True)[0].arrow_mux(numbers(20), stopping_strategy=STRATEGIES[2])
    return rng.choice([pipe.arrow_head(45), pipe.arrow_skip(5, allow_overlap=True)])


@pytest.mark.parametrize("seed", range(12))
def test_the_default_shuffle_of_a_cache_a_head_or_a_skip_over_many_windows(monkeypatch, tmp_path, seed):
    monkeypatch.setattr(constants, "SHUFFLE_WINDOW", constants.Budget(1 << 30, 1, 9))
    rng = random.Random(seed)
    pipe = read_in_order(rng, tmp_path)
    pipe = rng.choice([pipe, pipe.arrow_repeat(2), pipe.arrow_mux(numbers(15))])
    (rows,) = in_lanes(pipe, 1)
    shuffled = pipe.arrow_shuffle()
    check_positions(rng, shuffled, most=2)
    run = Run()
    for steps in (rng.randrange(4), rng.randrange(4), None):
        if not (run.state and run.state["epoch"]):
            run.go(partial(placed, shuffled.arrow_batch(3)), steps, rng.randint(1, 3), changed=False, uneven="ignore")
    assert Counter(values(run.batches)) == Counter(rows), pipe


def placed(pipe, read):
    """The pipe on the rank that `read` knows."""
    placement = read(pa.table({"id": [0]}))._program.placement
    return ArrowPipe(replace(pipe._program, placement=placement))


@pytest.mark.parametrize("seed", range(1000, 1030))
def test_a_loader_resumes_any_chain(seed):
    def loader():
        rng = random.Random(seed)
        pipe = chain(rng, rng.randint(2, 4), exact=False)[0]
        return ArrowLoader(pipe.arrow_batch(5, bucket_by=rng.choice([None, "id"])))

    whole, first, resumed = values(loader()), loader(), loader()
    before = values(islice(first, len(whole) // 10))
    resumed.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert before + values(resumed) == whole


def with_ids(ids):
    """A row's id tells its other columns."""
    ids = np.asarray(ids, np.int64)
    tokens = pa.array([[each + 1] * (1 + each % 4) for each in ids.tolist()], pa.list_(pa.int64()))
    return pa.table({"id": ids, "group": ids // 5, "weight": ids % 3, "tokens": tokens})


def last_of_each_window(table):
    return with_ids(pc.list_element(table["id"], 2))


class EvenIds(View):
    columns = ("id",)

    def count(self, block):
        return len(self.items(block, None))

    def items(self, block, rng):
        return np.array(block.rows)[block.table["id"].to_numpy() % 2 == 0]


def viewed(rng, pipe, rows):
    """Some views and shuffles over a pipe, and the ids of its rows. Until it is shuffled, they are in their order."""
    shuffled = windowed = mixed = False
    for _ in range(rng.randint(1, 4)):
        stages = ["shuffle", "full", *([] if mixed else ["window"]), *([] if windowed else ["split", "folds"])]
        match rng.choice(stages if shuffled else [*stages, "skip", "take", "head", "mux"]):
            case "shuffle":
                pipe, shuffled = pipe.arrow_shuffle(rng.choice([4, 30, 1000])), True
            case "full":
                pipe, shuffled = pipe.arrow_shuffle(full=True), True
            case "skip":
                pipe, rows = pipe.arrow_skip(11, allow_overlap=True), rows[11:]
            case "head":
                pipe, rows, windowed = pipe.arrow_head(len(rows) - 7), rows[:-7], True
            case "take":
                indices = rng.choices(range(len(rows)), k=len(rows))
                pipe, rows = pipe.arrow_take(indices), [rows[each] for each in indices]
            case "mux":
                pipe, rows, windowed = pipe.arrow_mux(pipe), [each for each in rows for _ in range(2)], True
                mixed = True
            case "window":
                pipe, rows, windowed = pipe.arrow_window(3).arrow_map(last_of_each_window), rows[2:], True
            case stage:
                parts = pipe.arrow_split(0.2, by="group") if stage == "split" else pipe.arrow_folds(5, by="group")[1]
                held_out = set(values(parts[1], "group"))
                pipe, rows = parts[0], [each for each in rows if each // 5 not in held_out]
    match rng.choice(["sample", "view", None, None]):
        case "sample":
            rows = [each for each in rows for _ in range(each % 3)]
            return pipe.arrow_sample("weight", rows=len(rows)).arrow_batch(6), rows
        case "view":
            return pipe.arrow_view(EvenIds()).arrow_batch(5), [each for each in rows if each % 2 == 0]
    if "arrow_map" not in str(pipe) and rng.random() < 0.7:
        return pipe.arrow_batch(**rng.choice([{"max_total": 20, "bucket_by": "tokens"}, UNIQUE])), rows
    packed = pipe.arrow_pack("tokens", 5, strategy=rng.choice(["concat", "best_fit"]), buffer_size=40, counted=True)
    return packed.arrow_batch(3), [each for each in rows for _ in range(1 + each % 4)]


UNIQUE = {"batch_size": 5, "unique": "group"}


@pytest.mark.parametrize("seed", range(20))
def test_any_chain_of_views_is_counted_and_resumes_on_more_ranks(seed):
    table = with_ids(range(150))
    data = pa.Table.from_batches(table.to_batches(random.Random(seed).choice([23, 150])))

    def ids(batches):
        if "id" in batches[0].schema.names:
            return Counter(values(batches))
        return Counter(token - 1 for row in values(batches, "tokens") for token in row if token)

    pipe, rows = viewed(random.Random(seed), ArrowReader(data), list(range(150)))
    alone = list(pipe)
    assert len(alone) == len(pipe), pipe
    assert ids(alone) == Counter(rows), pipe
    assert ids(resized(pipe, [(2, 2), (3, None)])) == Counter(rows), pipe


FACTS = pa.table({"id": range(150), "kind": np.arange(150) % 4, "run": [list(range(n, n + 6)) for n in range(150)]})


def with_sequences(rng, pipe, rows):
    """Offsets, a join and a crop in any order, among other stages. `rows` are dicts, in order until it is shuffled."""
    stages = ["offsets", "join", *rng.sample(["crop", "shuffle", "full", "skip", "split", "select"], 4)]
    rng.shuffle(stages)
    shuffled = False
    for stage in stages:
        match stage:
            case "offsets":
                offsets = rng.choice([range(-2, 1), range(1, 7), [3, -4, 0]])
                pipe = pipe.arrow_window(offsets={"weight": offsets}, by="group")
                series = {row["group"]: [each for each in rows if each["group"] == row["group"]] for row in rows}
                rows = [with_neighbours(row, series[row["group"]], offsets) for row in rows]
            case "join":
                pipe, rows = pipe.arrow_join(FACTS, "id"), [row | {"kind": row["id"] % 4} for row in rows]
            case "crop" if "run" in pipe.schema.names:
                pipe = pipe.arrow_crop("run", 2)
            case "shuffle" | "full":
                options = {"full": True} if stage == "full" else {"buffer_size": rng.choice([None, 30])}
                pipe, shuffled = pipe.arrow_shuffle(**options), True
            case "skip" if not shuffled:
                pipe, rows = pipe.arrow_skip(12, allow_overlap=True), rows[12:]
            case "split":
                pipe, held_out = pipe.arrow_split(0.2, by="group")
                groups = set(values(held_out, "group"))
                rows = [row for row in rows if row["group"] not in groups]
            case "select":
                pipe = pipe.arrow_drop("tokens")
    return pipe, rows


def with_neighbours(row, series, offsets):
    places = [series.index(row) + each for each in offsets]
    weights = [series[min(max(at, 0), len(series) - 1)]["weight"] for at in places]
    return row | {"weight": weights, "weight_is_pad": [not 0 <= at < len(series) for at in places]}


@pytest.mark.parametrize("seed", range(20))
def test_any_chain_of_offsets_joins_and_crops_gives_the_same_rows_on_more_ranks(seed):
    rng, table = random.Random(seed), with_ids(range(150))
    data = pa.Table.from_batches(table.to_batches(rng.choice([23, 150])))
    pipe, rows = with_sequences(rng, ArrowReader(data), table.drop_columns("tokens").to_pylist())
    by = rng.choice([None, "kind", "group"])
    if not by and rng.random() < 0.7:
        pipe, rows = pipe.arrow_mux(pipe), rows * 2
    pipe = pipe.arrow_batch(4, by=by)

    def found(batches):
        assert not by or all(len(set(values([batch], by))) == 1 for batch in batches), pipe
        return sorted((row for batch in batches for row in batch.to_pylist()), key=lambda row: (row["id"], row["run"]))

    pipe.set_epoch(0)
    batches = list(pipe)
    assert len(batches) == len(pipe), pipe
    alone = found(batches)
    assert [{name: row[name] for name in rows[0]} for row in alone] == sorted(rows, key=lambda row: row["id"]), pipe
    assert found(resized(pipe, [(2, 2), (3, None)])) == alone, pipe
