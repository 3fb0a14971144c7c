"""Masks, labels, stored padding and stored documents on their way through pack, pad and labels."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from arrowpipes import ArrowLoader, ArrowReader

X, BOS, EOS = -100, 1, 2


def reader(**columns):
    return ArrowReader(pa.table(columns))


def documents_in(pipe, **options):
    """Each document as the model sees it: its ids, and the labels from its second token on. Padding has id 0."""
    found = []
    for batch in pipe.arrow_labels(**options).arrow_to_tensor():
        for ids, labels, positions in zip(*(batch[name].tolist() for name in ("input_ids", "labels", "position_ids"))):
            for start, stop in pairwise([*(at for at, each in enumerate(positions) if each == 0), len(ids)]):
                if ids[start]:
                    assert labels[start] == X or start == 0
                    found.append((ids[start:stop], labels[start + 1 : stop]))
                else:
                    assert set(labels[start:stop]) == {X}
    return sorted(found)


def stored(layout, target):
    """Rows of up to three documents, and what the model should see of them."""
    rng, rows, expected = np.random.default_rng(0), [], []
    for _ in range(40):
        sizes = rng.integers(1, 6, 1 if layout in ("plain", "left", "right") else rng.integers(1, 4)).tolist()
        ids, mask = rng.integers(3, 99, sum(sizes)).tolist(), (rng.random(sum(sizes)) < 0.6).tolist()
        if is_text := rng.random() < 0.2:
            mask = [True] * len(ids)
        labels = [token if counts else X for token, counts in zip(ids, mask)]
        expected += [(ids[a:b], labels[a + 1 : b]) for a, b in pairwise(np.cumsum([0, *sizes]).tolist())]
        row = {"input_ids": ids, target: labels if target == "labels" else [int(each) for each in mask]}
        positions = [at for size in sizes for at in range(size)]
        if "position_ids" in layout:
            row["position_ids"] = positions
        if "segment_ids" in layout:
            row["segment_ids"] = np.repeat(np.arange(len(sizes)) + 1, sizes).tolist()
        if "left" in layout or "right" in layout:
            row["attention_mask"] = [1] * len(ids)
        extra = [0] * (16 - len(ids))
        if "left" in layout:
            row = {name: extra + values for name, values in row.items()}
        elif "right" in layout or "filled" in layout:
            row = {name: values + extra for name, values in row.items()}
        if "seq_lengths" in layout:
            row["seq_lengths"] = sizes
        rows.append(row | {target: None} if is_text else row)
    return pa.Table.from_pylist(rows), sorted(expected)


LAYOUTS = ["plain", "left", "right", "position_ids", "position_ids left", "segment_ids filled", "seq_lengths"]
LAYOUTS += ["seq_lengths left", "seq_lengths filled"]
ROUTES = {
    "labels": lambda rows: rows.arrow_batch(7),
    "pad": lambda rows: rows.arrow_batch(7).arrow_pad("input_ids", side="left", multiple_of=4),
    "pack": lambda rows: rows.arrow_shuffle().arrow_pack("input_ids", 24).arrow_batch(3),
    "counted": lambda rows: rows.arrow_shuffle().arrow_pack("input_ids", 24, counted=True).arrow_batch(3),
    "pack, map": lambda rows: rows.arrow_pack("input_ids", 24, position_ids=True).arrow_map(lambda t: t).arrow_batch(3),
    "pack, pad": lambda rows: (
        rows.arrow_pack("input_ids", 24, segment_ids=True).arrow_batch(3).arrow_pad("input_ids", multiple_of=32)
    ),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("target", ["labels", "loss_mask", "completion_mask", "assistant_masks"])
def test_every_stored_form_gives_the_same_documents(route, target):
    for layout in LAYOUTS:
        table, expected = stored(layout, target)
        for flatten in (False, True):
            assert documents_in(ROUTES[route](ArrowReader(table)), flatten=flatten) == expected, layout


def test_concat_cuts_stored_documents_only_where_a_row_ends():
    rows = reader(input_ids=[[5, 6, 7, 8, 9], [10, 11]], seq_lengths=[[2, 3], [2]], name=["a", "b"])
    assert rows.arrow_pack("input_ids", 4, bos=BOS, segment_ids=True, keep="name").peek().to_pydict() == {
        "input_ids": [[BOS, 5, 6, 7], [8, 9, BOS, 10], [11, 0, 0, 0]],
        "segment_ids": [[1, 1, 1, 2], [1, 1, 2, 2], [1, 0, 0, 0]],
        "name": [["a", "a"], ["a", "b"], ["b"]],
    }


def test_masks_and_labels_all_apply():
    rows = reader(input_ids=[[5, 6, 7, 8]], labels=[[5, X, 7, 8]], loss_mask=[[1, 1, 0, 1]])
    assert documents_in(rows.arrow_pack("input_ids", 4).arrow_batch(1)) == [([5, 6, 7, 8], [X, X, 8])]


def test_stored_positions_keep_their_values():
    rows = reader(input_ids=[[5, 6, 7, 8, 9]], position_ids=[[4, 5, 6, 0, 1]])
    batch = rows.arrow_batch(1).arrow_labels().arrow_to_tensor().peek()
    assert batch["position_ids"].tolist() == [[4, 5, 6, 0, 1]] and batch["labels"].tolist() == [[X, 6, 7, X, 9]]
    assert batch["cu_seq_lens_q"].tolist() == [0, 3, 5]


@pytest.mark.parametrize("options", [{"position_ids": True}, {"segment_ids": True}, {}])
@pytest.mark.parametrize("pad", [0, 77, EOS])
def test_packed_rows_are_understood_after_they_were_written(tmp_path, options, pad):
    reader(input_ids=[[5, 6], [7, 8]]).arrow_pack("input_ids", 9, eos=EOS, pad_value=pad, **options).write(
        tmp_path / "p"
    )
    batch = ArrowReader(tmp_path / "p").arrow_batch(1).arrow_labels().peek().to_pydict()
    assert batch["labels"] == [[X, 6, EOS, X, 8, EOS, X, X, X]]
    assert batch["position_ids"][0][:7] == [0, 1, 2, 0, 1, 2, 0]


def test_written_rows_whose_documents_do_not_show_are_refused(tmp_path):
    reader(input_ids=[[5, EOS, 6]], loss_mask=[[0, 0, 1]]).arrow_pack("input_ids", 9, eos=EOS).write(tmp_path / "p")
    with pytest.raises(ValueError, match="Pass segment_ids=True"):
        ArrowReader(tmp_path / "p").arrow_batch(1).arrow_labels()


@pytest.mark.parametrize("eos", [EOS, {"input_ids": EOS}])
@pytest.mark.parametrize("target", [{"labels": [[X, 6], [7, X]]}, {"loss_mask": [[False, True], [True, False]]}])
def test_an_end_mark_is_trained_on_if_the_token_before_it_is(eos, target):
    packed = reader(input_ids=[[5, 6], [7, 8]], **target).arrow_pack("input_ids", 9, bos=BOS, eos=eos)
    assert documents_in(packed.arrow_batch(1)) == [([BOS, 5, 6, EOS], [X, 6, EOS]), ([BOS, 7, 8, EOS], [7, X, X])]


@pytest.mark.parametrize("counted", [False, True])
def test_no_mark_comes_twice(counted):
    rows = reader(input_ids=[[BOS, 5, EOS], [6], [BOS, 7], [8, EOS], [BOS], []])
    packed = rows.arrow_pack("input_ids", 8, bos=BOS, eos=EOS, counted=counted)
    expected = [BOS, 5, EOS, BOS, 6, EOS, BOS, 7, EOS, BOS, 8, EOS, BOS, EOS, BOS, EOS]
    assert pa.concat_tables(packed)["input_ids"].to_pylist() == [expected[:8], expected[8:]]
    twice = rows.arrow_pack("input_ids", 5, bos=BOS, eos=EOS, counted=counted, as_stored=True)
    assert twice.peek()["input_ids"][0].as_py() == [BOS, BOS, 5, EOS, EOS]


@pytest.mark.parametrize("counted", [False, True])
@pytest.mark.parametrize("kind", ["parquet", "arrow", "mix"])
def test_no_mark_comes_twice_from_a_rare_source(tmp_path, kind, counted):
    common, rare = reader(input_ids=[[5, 6, 7]] * 400), reader(input_ids=[[BOS, 8, EOS], [8, EOS], [BOS, 8], [8]])
    if kind == "mix":
        rows = common.arrow_mux(rare)
    else:
        rows = ArrowReader([*common.write(tmp_path / "a", format=kind), *rare.write(tmp_path / "b", format=kind)])
    packed = rows.arrow_shuffle().arrow_pack("input_ids", 16, bos=BOS, eos=EOS, counted=counted)
    found = [token for row in pa.concat_tables(packed)["input_ids"].to_pylist() for token in row]
    assert [found.count(token) for token in (BOS, EOS, 5, 8)] == [404, 404, 400, 4]


def test_a_long_chat_is_an_error_and_long_text_is_split():
    chats = reader(input_ids=[[5] * 9], loss_mask=[[True] * 9])
    for counted in (False, True):
        with pytest.raises(ValueError, match=r"row 0 takes 9 tokens.*overflow="):
            list(chats.arrow_pack("input_ids", 8, counted=counted))
    for options in ({"overflow": "split"}, {"strategy": "concat"}):
        assert sum(map(len, chats.arrow_pack("input_ids", 8, **options))) == 2
    mix = reader(input_ids=[[5, 6]], loss_mask=[[False, True]]).arrow_mux(reader(input_ids=[[7] * 10]))
    expected = [([5, 6], [6]), ([7, 7], [7]), ([7] * 8, [7] * 7)]
    assert documents_in(mix.arrow_pack("input_ids", 8).arrow_batch(2)) == expected


def test_packed_chats_mix_with_packed_text():
    chats = reader(input_ids=[[5, 6, 7]], loss_mask=[[False, False, True]]).arrow_pack("input_ids", 4)
    mix = chats.arrow_mux(reader(input_ids=[[8, 9]]).arrow_pack("input_ids", 4))
    assert documents_in(mix.arrow_batch(2)) == [([5, 6, 7], [X, 7]), ([8, 9], [9])]


@pytest.mark.parametrize("item", [pa.int64(), pa.uint16()])
def test_labels_are_padded_with_minus_100_and_masks_with_0(item):
    labels = pa.array([[5, 6], [7]], pa.list_(item))
    rows = reader(input_ids=[[5, 6], [7]], labels=labels, attention_mask=[[1, 1], [1]], loss_mask=[None, [1]])
    names = rows.schema.names
    assert rows.arrow_batch(2).arrow_pad(names, value=9).peek().to_pydict() == {
        "input_ids": [[5, 6], [7, 9]],
        "labels": [[5, 6], [7, X]],
        "attention_mask": [[1, 1], [1, 0]],
        "loss_mask": [[1, 1], [1, 0]],
    }
    assert rows.arrow_pack("input_ids", 4, pad_value=9).peek()["labels"].to_pylist() == [[5, 6, 7, X]]
    for value in (3, {"labels": 3}):
        assert rows.arrow_batch(2).arrow_pad("labels", value=value).peek()["labels"][1].as_py() == [7, 3]


def test_labels_that_are_no_tokens_are_left_alone():
    assert reader(labels=[[0.5], []]).arrow_batch(2).arrow_pad("labels").peek()["labels"].to_pylist() == [[0.5], [0]]
    assert reader(input_ids=[[5]], labels=[3]).arrow_pack("input_ids", 2).schema.names == ["input_ids"]
    decoder = reader(input_ids=[[5, 6, 7], [5]], labels=[[8], [8, 9]]).arrow_batch(2).arrow_pad(["input_ids", "labels"])
    assert decoder.peek()["labels"].to_pylist() == [[8, X], [8, 9]]


def test_labels_from_a_function_are_packed_too():
    made = reader(x=[1]).arrow_map(lambda table: {"input_ids": [[5, 6, 7]], "labels": [[X, X, 7]]})
    assert documents_in(made.arrow_pack("input_ids", 4).arrow_batch(1)) == [([5, 6, 7], [X, 7])]


def test_ids_of_another_name_keep_their_own_mask():
    rows = reader(chosen=[[5, 6]], loss_mask=[[0, 1]], rejected=[[7]], rejected_loss_mask=[[1]])
    assert rows.arrow_pack("chosen", 3).peek().to_pydict() == {"chosen": [[5, 6, 0]], "loss_mask": [[0, 1, 0]]}
    assert rows.arrow_pack("rejected", 2).peek().to_pydict() == {"rejected": [[7, 0]], "rejected_loss_mask": [[1, 0]]}


def test_data_with_nothing_to_learn_is_refused():
    masks = [[False, False]] * 99
    with pytest.raises(ValueError, match=r"nothing to learn.*'loss_mask'.*first 99 rows"):
        reader(input_ids=[[5, 6]] * 99, loss_mask=masks).arrow_batch(4).arrow_labels()
    late = reader(input_ids=[[5, 6]] * 100, loss_mask=[*masks, [False, True]])
    assert ([5, 6], [6]) in documents_in(late.arrow_batch(4))


def test_rows_that_truncation_empties_are_counted():
    rows = reader(input_ids=[[5, 6, 7]] * 3, loss_mask=[[0, 1, 1], [0, 0, 1], [0, 0, 0]])
    pipe = rows.arrow_pad("input_ids", length=2, truncate=True).arrow_batch(3).arrow_labels()
    with pytest.warns(UserWarning, match="row 1 has none left that is trained on"):
        assert [batch["labels"].to_pylist() for batch in pipe] == [[[X, 6], [X, X], [X, X]]]
    assert pipe.failures == 1
    packed = rows.arrow_pack("input_ids", 2, overflow="truncate")
    with pytest.warns(UserWarning) as caught:
        list(packed)
    assert (packed.failures, packed.overflowed.documents) == (1, 3) and "row 1 has none left" in str(caught[1].message)


@pytest.mark.parametrize(
    ("columns", "error"),
    [
        ({"seq_lengths": [[2, 2]]}, "row 0, 'seq_lengths' adds up to 4, but there are 3"),
        ({"seq_lengths": [[1]]}, "row 0, 'seq_lengths' adds up to 1, but there are 3"),
        ({"attention_mask": [[1, 2, 2]]}, "arrow_rename"),
        ({"segment_ids": [[0, 0, 1]]}, "row 0 it lies on text"),
        ({"labels": [[1]]}, "row 0, 'input_ids' has 3 items and 'labels' has 1"),
    ],
)
def test_columns_that_do_not_fit_the_ids(columns, error):
    rows = reader(input_ids=[[5, 6, 7]], **columns)
    for make in (lambda: rows.arrow_batch(1).arrow_labels(), lambda: rows.arrow_pack("input_ids", 4)):
        with pytest.raises(ValueError, match=error):
            list(make())


@pytest.mark.parametrize("counted", [False, True])
def test_a_new_length_goes_on_with_the_tokens_that_were_left(counted):
    """Cut documents go on without their stored padding, and with their masks."""
    ids = [[BOS, *range(10 * n + 10, 10 * n + 17), 0, 0] for n in range(30)]
    rows = reader(input_ids=ids, attention_mask=[[1] * 8 + [0] * 2] * 30, loss_mask=[[0] * 4 + [1] * 6] * 30)

    def loader(length):
        packed = rows.arrow_pack("input_ids", length, strategy="concat", bos=BOS, eos=EOS, counted=counted)
        return ArrowLoader(packed.arrow_batch(1))

    before, after = loader(7), loader(5)
    tables = [table for _, table in zip(range(3), before)]
    after.load_state_dict(before.state_dict(), changed=True)
    flat = [pair for table in [*tables, *after] for pair in zip(*(table[name][0].as_py() for name in (0, 1)))]
    expected = [pair for row in ids for pair in zip([*row[:8], EOS], [0] * 4 + [1] * 5)]
    assert sorted(pair for pair in flat if pair[0]) == sorted(expected)
