"""Rows by position: take, the map-style data set, arrow_take, arrow_skip and the full shuffle."""

import io
import pickle
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, DistributedSampler, Subset, WeightedRandomSampler, random_split
from view_helpers import FORMATS, column, in_epoch, resized, stored

from arrowpipes import ArrowReader, Source

ROWS = 200
TABLE = pa.table(
    {
        "id": range(ROWS),
        "name": [f"row {n}" for n in range(ROWS)],
        "x": pa.FixedSizeListArray.from_arrays(np.arange(3 * ROWS, dtype="float32"), 3),
    }
)
SOME = [199, 0, 17, 17, 66, 67, 3, 199]


@pytest.fixture(scope="module", params=FORMATS)
def data(request, tmp_path_factory):
    return stored(tmp_path_factory.mktemp("access"), TABLE, request.param)


def doubled(table):
    return {"id": table["id"], "twice": pc.multiply(table["id"], 2)}


@pytest.mark.parametrize("kind", [list, tuple, iter, np.array, torch.tensor, pa.array])
def test_take_gives_the_rows_in_the_order_asked_for(data, kind):
    assert ArrowReader(data).take(kind(SOME)).to_pydict() == TABLE.take(SOME).to_pydict()


def test_take_keeps_the_types_of_columns_whose_rows_have_one_shape():
    numbers = np.arange(24, dtype="int16").reshape(4, 3, 2)
    columns = {
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(numbers),
        "nested": pa.array(numbers.tolist(), pa.large_list(pa.list_(pa.float32()))),
        "time": pa.array(range(4), pa.timestamp("ms", "UTC")),
        "empty": pa.array([[]] * 4, pa.list_(pa.int8())),
        "ragged": [[1], [], None, [2, 3]],
    }
    table = pa.Table.from_batches(pa.table(columns).to_batches(3))
    taken = ArrowReader(table).take([3, 0, 2])
    taken.validate(full=True)
    assert taken == table.take([3, 0, 2])


def test_take_of_nothing_is_an_empty_table(data):
    assert ArrowReader(data).take([]).schema.names == TABLE.schema.names
    assert len(ArrowReader(data).arrow_map(doubled).take([])) == 0


@pytest.mark.parametrize("index", [ROWS, -1, 2**63, 2**70])
def test_an_index_out_of_range(index):
    for method in (ArrowReader(TABLE).take, ArrowReader(TABLE).arrow_take):
        with pytest.raises(IndexError, match=f"index {index} is out of range for a pipe of 200 rows"):
            method([0, index])


@pytest.mark.parametrize("indices", [[0.5], [True, False], 3, [[1]], "12", pa.array([1, None])])
def test_indices_that_are_no_integers(indices):
    with pytest.raises(TypeError, match="list of integers"):
        ArrowReader(TABLE).take(indices)


def test_positions_count_the_rows_that_a_filter_a_split_or_a_mix_leaves(data):
    reader = ArrowReader(data, filter=pc.field("id") >= 50, row_index="row")
    for pipe in (reader, reader.arrow_split(0.3)[1], reader.arrow_mux(reader), reader.arrow_skip(9).arrow_repeat(2)):
        every = column(pipe, "row")
        some = [len(every) - 1, 0, 20, 20, 7]
        assert pipe.take(some)["row"].to_pylist() == [every[each] for each in some]


def test_take_runs_the_stages_on_those_rows_alone(data):
    seen = []

    def noting(table):
        seen.extend(table["id"].to_pylist())
        return doubled(table)

    pipe = ArrowReader(data).arrow_select("id").arrow_map(noting).arrow_batch(4).arrow_to_tensor()
    assert pipe.schema.names == ["id", "twice"]
    pipe.take([0])
    seen.clear()
    assert pipe.take(SOME)["twice"].tolist() == [2 * each for each in SOME]
    assert seen == SOME


def test_images_are_decoded_by_position_and_cropped_as_in_the_pipes_epoch():
    def png(seed):
        out = io.BytesIO()
        Image.fromarray(np.random.RandomState(seed).randint(0, 256, (20, 30, 3), "uint8")).save(out, "PNG")
        return out.getvalue()

    reader = ArrowReader(pa.table({"image": [png(seed) for seed in range(6)]}))
    pipe = reader.arrow_decode("image", size=(8, 8), crop="random").arrow_batch(6).arrow_to_tensor()
    dataset, epochs = pipe.as_map_dataset(), []
    for epoch in range(2):
        dataset.set_epoch(epoch)
        epochs.append(dataset[[4, 1]]["image"])
        assert torch.equal(epochs[-1], pipe.peek()["image"][[4, 1]])
    assert not torch.equal(*epochs)


def test_writing_to_what_was_taken_changes_nothing(data):
    pipe = ArrowReader(data).arrow_to_tensor()
    pipe.take(range(16))["x"].zero_()
    assert pipe.take([1])["x"].tolist() == [[3, 4, 5]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda pipe: pipe.arrow_shuffle(), "before arrow_shuffle"),
        (lambda pipe: pipe.arrow_shuffle(full=True), "before arrow_shuffle"),
        (lambda pipe: pipe.arrow_filter(pc.field("id") > 3), "can be counted"),
        (lambda pipe: pipe.arrow_repeat(), "before arrow_repeat"),
    ],
)
def test_rows_without_a_position_are_refused(change, message):
    pipe = change(ArrowReader(TABLE))
    for call in (lambda: pipe.take([0]), pipe.as_map_dataset, lambda: pipe.arrow_take([0])):
        with pytest.raises(ValueError, match=message):
            call()


def test_a_map_dataset_is_indexed_like_a_list(data):
    dataset = pickle.loads(pickle.dumps(ArrowReader(data).as_map_dataset()))
    assert len(dataset) == ROWS
    assert dataset[-1]["name"] == dataset[np.int32(199)]["name"] == dataset[torch.tensor(199)]["name"] == "row 199"
    assert dataset[2]["x"].tolist() == [6, 7, 8]
    assert dataset[5:8]["id"].tolist() == dataset[[5, 6, 7]]["id"].tolist() == [5, 6, 7]
    assert [int(row["id"]) for row in dataset] == list(range(ROWS))


def ids(loader):
    return [each for batch in loader for each in batch["id"].tolist()]


def test_torchs_loader_shuffles_a_map_dataset_in_workers(data):
    batches = list(DataLoader(ArrowReader(data).as_map_dataset(), batch_size=32, shuffle=True, num_workers=2))
    assert ids(batches) != sorted(ids(batches)) == list(range(ROWS))
    for batch in batches:
        assert torch.equal(batch["x"][:, 0], 3 * batch["id"].float())
        assert list(batch["name"]) == [f"row {each}" for each in batch["id"].tolist()]


def test_torchs_samplers_and_subsets(data):
    dataset = ArrowReader(data).arrow_map(doubled).as_map_dataset()
    weighted = WeightedRandomSampler([float(each in (4, 150)) for each in range(ROWS)], 60)
    assert set(ids(DataLoader(dataset, 8, sampler=weighted))) == {4, 150}
    ranks = [ids(DataLoader(dataset, 8, sampler=DistributedSampler(dataset, 2, rank))) for rank in range(2)]
    assert sorted(ranks[0] + ranks[1]) == list(range(ROWS))
    assert ids(DataLoader(Subset(dataset, SOME), 3)) == SOME
    for part in random_split(dataset, [0.8, 0.2]):
        assert ids(DataLoader(part, 16)) == list(part.indices)


def test_a_collate_function_of_the_users_gets_a_list_of_rows():
    (rows,) = DataLoader(ArrowReader(TABLE).as_map_dataset(), 3, sampler=[4, 2, 9], collate_fn=lambda rows: rows)
    assert isinstance(rows, list)
    assert [row["name"] for row in rows] == ["row 4", "row 2", "row 9"]


@pytest.mark.parametrize("indices", [SOME, sorted(SOME), [], list(range(199, -1, -1))])
def test_arrow_take_is_a_counted_pipe_of_those_rows(data, indices):
    pipe = ArrowReader(data).arrow_take(indices)
    assert len(pipe) == len(indices)
    assert column(pipe) == indices
    assert sorted(column(pipe.arrow_shuffle(5))) == sorted(indices)


@pytest.mark.parametrize("rows", [0, 16, 70, 500])
def test_head_and_skip_part_the_rows(data, rows):
    reader = ArrowReader(data)
    for pipe in (reader, reader.arrow_shuffle(30), reader.arrow_filter(pc.field("id") != 5)):
        every = in_epoch(pipe, 0)
        assert in_epoch(pipe.arrow_skip(rows, allow_overlap=True), 0) == every[rows:]
    assert len(reader.arrow_skip(rows)) == max(0, ROWS - rows)


def test_a_full_shuffle_is_one_order_for_all_topologies(data):
    def build(reader):
        return reader.arrow_shuffle(full=True).arrow_batch(10)

    alone = column(resized(build(ArrowReader(data)), [(1, None)]))
    assert alone != sorted(alone) == list(range(ROWS))
    assert column(resized(build(ArrowReader(data)), [(2, None)])[::2]) == alone[:100]
    assert sorted(column(resized(build(ArrowReader(data)), [(2, 3), (3, None)]))) == sorted(alone)
    pipe = build(ArrowReader(data))
    assert in_epoch(pipe, 0) == alone != in_epoch(pipe, 1)
    assert in_epoch(ArrowReader(data).arrow_shuffle(full=True, seed=1), 0) != alone


def test_a_large_full_shuffle_is_a_permutation_without_a_trend():
    rows = 300_007
    order = pa.concat_tables(ArrowReader(pa.table({"id": np.arange(rows)})).arrow_shuffle(full=True))["id"].to_numpy()
    assert np.array_equal(np.sort(order), np.arange(rows))
    for first, second in [(np.arange(rows), order), (order[1:], order[:-1])]:
        cells = np.bincount(first * 30 // rows * 30 + second * 30 // rows)
        assert ((cells - cells.mean()) ** 2 / cells.mean()).sum() < 1000  # chi-squared, with 841 degrees of freedom


class Counting(Source):
    def __init__(self):
        super().__init__(pa.schema({"id": pa.int64()}), [10**9] * 10)

    def read(self, block, rows, columns):
        return {"id": block * 10**9 + rows}


def test_ten_billion_rows_are_shuffled_without_an_array():
    tracemalloc.start()
    try:
        batch = ArrowReader(Counting()).arrow_shuffle(full=True).arrow_batch(1000).peek()["id"].to_numpy()
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
    assert len(set(batch)) == 1000
    assert np.bincount(batch // 10**9, minlength=10).min() > 60


def test_a_full_shuffle_needs_counted_rows_and_no_buffer():
    with pytest.raises(ValueError, match="takes no buffer"):
        ArrowReader(TABLE).arrow_shuffle(10, full=True)
    with pytest.raises(ValueError, match=r"full=True\) needs rows that can be counted"):
        ArrowReader(TABLE).arrow_filter(pc.field("id") > 3).arrow_shuffle(full=True)


@pytest.mark.parametrize("options", [{}, {"num_workers": 1}, {"num_workers": 1, "persistent_workers": True}], ids=str)
def test_a_map_dataset_draws_anew_until_an_epoch_is_set(options):
    out = io.BytesIO()
    Image.fromarray(np.random.RandomState(0).randint(0, 256, (20, 30, 3), "uint8")).save(out, "PNG")
    reader = ArrowReader(pa.table({"image": [out.getvalue()] * 4}))
    dataset = reader.arrow_decode("image", size=(8, 8), crop="random").as_map_dataset()
    loader = torch.utils.data.DataLoader(dataset, batch_size=4, **options)
    assert not torch.equal(*(batch["image"] for _ in range(2) for batch in loader))
    dataset.set_epoch(3)
    assert torch.equal(*(batch["image"] for _ in range(2) for batch in loader))


@pytest.mark.parametrize(
    "make",
    [
        lambda pipe, noisy: pipe.arrow_sample(weights="id", rows=30).arrow_map(noisy),
        lambda pipe, noisy: pipe.arrow_map(noisy).arrow_take(range(30)),
        lambda pipe, noisy: pipe.arrow_map(noisy).arrow_mux(pipe.arrow_map(noisy)),
        lambda pipe, noisy: pipe.arrow_map(noisy).arrow_mux(pipe.arrow_map(noisy), probabilities=[2, 1]),
        lambda pipe, noisy: pipe.arrow_map(noisy).arrow_mux(pipe.arrow_map(noisy)).arrow_sample("id"),
        lambda pipe, noisy: (
            pipe.arrow_map(noisy).arrow_window(2).arrow_mux(pipe.arrow_map(noisy).arrow_window(2), probabilities=[2, 1])
        ),
    ],
)
def test_new_draws_leave_each_row_at_its_position(make):
    def noisy(table, rng):
        return {"id": table["id"], "noise": rng.random(len(table))}

    dataset = make(ArrowReader(pa.table({"id": range(1, 51)})), noisy).as_map_dataset()
    one, other = dataset[:], dataset[:]
    assert torch.equal(one["id"], other["id"]) and not torch.equal(one["noise"], other["noise"])


def test_crops_under_a_mix_with_shares_are_drawn_anew():
    out = io.BytesIO()
    Image.fromarray(np.random.RandomState(0).randint(0, 256, (20, 30, 3), "uint8")).save(out, "PNG")
    crops = ArrowReader(pa.table({"image": [out.getvalue()] * 4})).arrow_decode("image", size=(8, 8), crop="random")
    dataset = crops.arrow_mux(crops, probabilities=[1, 1]).as_map_dataset()
    assert not torch.equal(dataset[:]["image"], dataset[:]["image"])
    dataset.set_epoch(1)
    assert torch.equal(dataset[:]["image"], dataset[:]["image"])
