"""Packing documents into rows of one length."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from sources_helpers import write
from stage_helpers import in_lanes, values, with_workers

from arrowpipes import ArrowReader

STRATEGIES = pytest.mark.parametrize("strategy", ["concat", "best_fit"])


def documents(lengths):
    """Tokens count up from 1 through all documents, and labels are their negatives."""
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    tokens = np.arange(1, offsets[-1] + 1, dtype=np.int32)
    lists = [pa.ListArray.from_arrays(offsets, each) for each in (tokens, -tokens.astype(np.int64))]
    return pa.table([*lists, np.arange(len(lengths))], ["id", "labels", "other"])


def test_concat_with_end_marks_and_ids():
    pipe = ArrowReader(documents([2, 5, 1])).arrow_pack(
        ["id", "labels"], 4, eos={"id": 99}, pad_value={"labels": -100}, position_ids=True, segment_ids="segment"
    )
    assert pipe.peek().schema == pipe.schema
    assert pipe.peek().to_pydict() == {
        "id": [[1, 2, 99, 3], [4, 5, 6, 7], [99, 8, 99, 0]],
        "labels": [[-1, -2, -100, -3], [-4, -5, -6, -7], [-100, -8, -100, -100]],
        "position_ids": [[0, 1, 2, 0], [0, 1, 2, 3], [0, 0, 1, 0]],
        "segment": [[1, 1, 1, 2], [1, 1, 1, 1], [1, 2, 2, 0]],
    }


@STRATEGIES
def test_no_token_is_lost_and_columns_stay_aligned(tmp_path, strategy):
    lengths = np.random.default_rng(0).integers(0, 80, 600)
    reader = ArrowReader(write(tmp_path / "a.parquet", documents(lengths), group=50)).arrow_shuffle(100)
    pipe = reader.arrow_pack(
        ["id", "labels"], 32, strategy=strategy, buffer_size=70, position_ids=True, segment_ids=True
    )
    batches = with_workers(pipe.arrow_batch(8).arrow_to_tensor())
    ids, labels, positions, segments = (torch.cat([batch[name] for batch in batches]) for name in batches[0])
    assert ids.dtype == torch.int32 and ids.shape[1] == 32
    assert sorted(ids[ids > 0].tolist()) == list(range(1, lengths.sum() + 1))
    assert torch.equal(labels, torch.where(ids > 0, -ids.long(), -100)) and torch.equal(segments == 0, ids == 0)
    document = torch.searchsorted(torch.tensor(lengths.cumsum()), ids)
    together = (segments[:, 1:] == segments[:, :-1])[ids[:, 1:] > 0]
    assert (document.diff()[ids[:, 1:] > 0][together] == 0).all() and (ids.diff()[ids[:, 1:] > 0][together] == 1).all()
    assert torch.equal(positions[:, 1:] == 0, segments.diff() != 0)
    if strategy == "best_fit":
        parts = torch.bincount(document[(positions == 0) & (ids > 0)], minlength=600)
        assert parts.tolist() == (-(-lengths // 32)).tolist()


def test_best_fit_fills_98_percent_of_long_rows():
    lengths = np.random.default_rng(0).integers(16, 512, 10_000)
    pipe = ArrowReader(documents(lengths), columns=["id"]).arrow_shuffle().arrow_pack("id", 2048, strategy="best_fit")
    assert lengths.sum() / (2048 * sum(map(len, pipe))) >= 0.98


@STRATEGIES
def test_empty_and_null_documents(strategy):
    def packed(rows, **options):
        table = pa.table({"id": pa.array(rows, pa.list_(pa.int16()))})
        return values(ArrowReader(table).arrow_pack("id", 3, strategy=strategy, segment_ids=True, **options))

    assert packed([]) == packed([[], None]) == []
    assert packed([[], [1, 2], None]) == [[1, 2, 0]]
    assert packed([[], None], eos=7) == [[7, 7, 0]]
    assert packed([[1]], eos=0, pad_value=5) == [[1, 0, 5]]


def test_packing_comes_before_the_batcher_wherever_it_is_written():
    reader = ArrowReader(documents([3] * 20))
    assert list(reader.arrow_batch(4).arrow_pack("id", 5)) == list(reader.arrow_pack("id", 5).arrow_batch(4))
    with pytest.raises(TypeError, match=r"no len\(\), because arrow_pack"):
        len(reader.arrow_pack("id", 5))


def test_text_is_tokenized_and_packed():
    def tokenize(table):
        return {"id": [list(text.encode()) for text in table["text"].to_pylist()]}

    texts = ["", *(f"line {number}" for number in range(3000))]
    pipe = ArrowReader(pa.table({"text": texts})).arrow_map(tokenize).arrow_pack("id", 64, eos=10)
    for lanes in (1, 3):
        text = b"".join(bytes(row) for lane in in_lanes(pipe, lanes) for row in lane).replace(b"\0", b"")
        assert text.decode().splitlines() == texts


def test_columns_of_unlike_length_are_named_with_their_row(tmp_path):
    reader = ArrowReader(write(tmp_path / "a.parquet", {"a": [[1], [1, 2]], "b": [[1], [1]]}))
    with pytest.raises(ValueError, match=r"a\.parquet, row 1, 'a' has 2 items and 'b' has 1"):
        reader.arrow_pack(["a", "b"], 4).peek()


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ("other", {}, "needs a list column"),
        ("id", {"strategy": "first_fit"}, "must be one of"),
        ("id", {"eos": 2**40}, "eos=.* does not fit"),
        ("id", {"position_ids": "id"}, "two columns named 'id'"),
    ],
)
def test_refusals(columns, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ArrowReader(documents([1])).arrow_pack(columns, 4, **options)
