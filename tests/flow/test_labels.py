"""What a causal language model takes, and that its loss is then that of the documents run one by one."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from stage_helpers import with_workers
from tokenizer_helpers import tiny_llama
from torch.nn.functional import cross_entropy, scaled_dot_product_attention

from arrowpipes import ArrowLoader, ArrowReader

X = -100
BOTH = ["input_ids", "loss_mask"]
SMALL = pa.table({"input_ids": [[1, 2, 3], [4], [5, 6]], "id": [7, 8, 9]})


def documents():
    rng = np.random.default_rng(0)
    ids = [rng.integers(0, 400, length).tolist() for length in [*rng.integers(1, 14, 22), 16, 0, 1]]
    masks = [(rng.random(len(each)) < 0.7).tolist() for each in ids]
    return pa.table({"input_ids": pa.array(ids, pa.list_(pa.uint16())), "loss_mask": masks})


def packed(reader, **options):
    return reader.arrow_pack(BOTH, 16, strategy="best_fit", **options)


def mixed(reader):
    a, b = reader.arrow_split(0.5)
    return packed(a).arrow_mux(packed(b).arrow_repeat(1), stopping_strategy="all_exhausted_without_replacement")


LAYOUTS = {
    "ragged": lambda reader: reader.arrow_shuffle().arrow_batch(4),
    "padded left": lambda reader: reader.arrow_batch(4).arrow_pad(BOTH, side="left", multiple_of=8),
    "padded first": lambda reader: reader.arrow_pad(BOTH, length=16).arrow_shuffle().arrow_batch(4),
    "masked": lambda reader: reader.arrow_batch(4).arrow_pad(BOTH, mask="attention_mask").arrow_map(lambda t: t),
    "packed": lambda reader: packed(reader, buffer_size=9).arrow_batch(3).arrow_select(BOTH),
    "segments": lambda reader: (
        packed(reader, segment_ids=True, position_ids=True).arrow_map(lambda t: t).arrow_batch(3)
    ),
    "mixed": lambda reader: mixed(reader).arrow_shuffle().arrow_head(99).arrow_batch(3),
}


@pytest.fixture(scope="module")
def model():
    model = tiny_llama().double().requires_grad_(False)
    model.config.use_cache = True  # as in a pretrained model
    return model


@pytest.fixture(scope="module")
def one_by_one(model):
    total = 0.0
    for row in documents().to_pylist():
        if len(row["input_ids"]) > 1:
            ids = torch.tensor(row["input_ids"])
            losses = cross_entropy(model(ids[None]).logits[0, :-1], ids[1:], reduction="none")
            total += losses[torch.tensor(row["loss_mask"][1:])].sum().item()
    return total


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("flatten", [False, True])
@pytest.mark.parametrize("shift", [False, True])
def test_the_loss_is_that_of_the_documents_run_one_by_one(model, one_by_one, layout, flatten, shift):
    total = 0.0
    for batch in LAYOUTS[layout](ArrowReader(documents())).arrow_labels(shift=shift, flatten=flatten).arrow_to_tensor():
        if not batch["input_ids"].numel():
            continue
        if shift:
            labels = batch.pop("labels")
            total += cross_entropy(model(**batch).logits.flatten(0, 1), labels.flatten(), reduction="sum").item()
        else:
            total += model(**batch, num_items_in_batch=1).loss.item()
        if flatten:
            starts = (batch["position_ids"][0] == 0).nonzero().flatten().tolist()
            assert batch["cu_seq_lens_q"].tolist() == [*starts, batch["input_ids"].shape[1]]
            assert batch["max_length_k"] == batch["position_ids"].max() + 1
    assert total == pytest.approx(one_by_one, rel=1e-5)


def attend(q, k, v, **others):
    planes = (each.transpose(-2, -3) for each in (q, k, v))
    return scaled_dot_product_attention(*planes, is_causal=True).transpose(-2, -3)


def attend_within(q, k, v, cu_seqlens_q, max_seqlen_q, **others):
    assert cu_seqlens_q.dtype == torch.int32 and cu_seqlens_q.diff().max() == max_seqlen_q
    return torch.cat(
        [attend(*parts) for parts in zip(*(each.split(cu_seqlens_q.diff().tolist()) for each in (q, k, v)))]
    )


@pytest.mark.parametrize("attention", ["eager", "flash_attention_2"])
@pytest.mark.parametrize("rows", [1, 3])
def test_packed_documents_stay_apart_under_any_attention(monkeypatch, one_by_one, attention, rows):
    """transformers chooses the kernel as it does on a GPU. Only the kernels are written in plain torch."""
    pytest.importorskip("transformers", "5.27")
    from transformers import modeling_flash_attention_utils as flash

    kernels = (attend, attend_within, None, None, None), (dict, dict)
    monkeypatch.setattr(flash, "lazy_import_flash_attention", lambda *args, **kwargs: kernels)
    model = tiny_llama().double().requires_grad_(False)
    model.config.use_cache, model.config._attn_implementation_internal = True, attention
    batches = list(packed(ArrowReader(documents())).arrow_batch(rows).arrow_labels().arrow_to_tensor())
    total = sum(model(**batch, num_items_in_batch=1).loss.item() for batch in batches)
    assert total == pytest.approx(one_by_one, rel=1e-5)


def test_the_proof_fails_without_the_positions(model, one_by_one):
    batches = LAYOUTS["packed"](ArrowReader(documents())).arrow_labels().arrow_to_tensor()
    total = sum(model(b["input_ids"], labels=b["labels"], num_items_in_batch=1).loss.item() for b in batches)
    assert total != pytest.approx(one_by_one, rel=1e-3)


def test_padded_and_shifted_values():
    batches = ArrowReader(SMALL).arrow_batch(3)
    assert batches.arrow_labels(pad_value=9).peek().to_pydict() == {
        "input_ids": [[1, 2, 3], [4, 9, 9], [5, 6, 9]],
        "labels": [[1, 2, 3], [4, X, X], [5, 6, X]],
        "position_ids": [[0, 1, 2], [0, 0, 1], [0, 1, 0]],
        "attention_mask": [[1, 1, 1], [1, 0, 0], [1, 1, 0]],
        "id": [7, 8, 9],
    }
    assert batches.arrow_pack("input_ids", 4).arrow_labels(shift=True).peek().to_pydict() == {
        "input_ids": [[1, 2, 3], [5, 6, 0]],
        "labels": [[2, 3, X], [6, X, X]],
        "position_ids": [[0, 1, 2], [0, 1, 0]],
    }


def test_given_labels_are_used():
    table = SMALL.append_column("labels", pa.array([[X, X, 3], [4], [X, 6]]))
    labeled = ArrowReader(table).arrow_batch(3).arrow_labels(flatten=True).peek()
    assert labeled["labels"].to_pylist() == [[X, X, 3, X, X, 6]]


def test_a_flattened_batch_has_the_hosts_types_also_from_workers():
    table = pa.concat_tables([SMALL] * 20)
    pipe = (
        ArrowReader(table).arrow_batch(3).arrow_labels(flatten=True).arrow_to_tensor(dtype=torch.int64, ragged="jagged")
    )
    batches = [*with_workers(pipe), *ArrowLoader(pipe, num_workers=1)]
    assert len(batches) == 2 * len(pipe) == 40
    for batch in batches:
        assert batch["input_ids"].tolist() == [[1, 2, 3, 4, 5, 6]] and batch["labels"].dtype == torch.int64
        assert batch["cu_seq_lens_k"].dtype == torch.int32 and batch["cu_seq_lens_k"].tolist() == [0, 3, 4, 6]
        assert type(batch["max_length_q"]) is int and batch["max_length_q"] == 3
        assert batch["id"].tolist() == [7, 8, 9] and "attention_mask" not in batch


def test_flattened_batches_resume_after_a_filter_that_empties_some():
    table = pa.table({"input_ids": [[n, n] for n in range(60)], "id": range(60)})
    kept = [n for n in range(60) if n % 12 < 5]
    pipe = ArrowReader(table).arrow_batch(4).arrow_filter(pc.field("id").isin(kept)).arrow_labels(flatten=True)
    loader, resumed = ArrowLoader(pipe.arrow_to_tensor()), ArrowLoader(pipe.arrow_to_tensor())
    batches = iter(loader)
    first = [next(batches) for _ in range(3)]
    resumed.load_state_dict(loader.state_dict())
    assert [n for batch in [*first, *resumed] for n in batch["input_ids"][0, ::2].tolist()] == kept


def test_it_does_not_guess_where_documents_lie():
    reader = ArrowReader(documents())
    with pytest.raises(ValueError, match="Pass segment_ids=True"):
        packed(reader).arrow_map(lambda table: table).arrow_batch(2).arrow_labels().peek()
    with pytest.raises(ValueError, match="Pass segment_ids=True"):
        packed(reader).arrow_batch(2).arrow_pad(BOTH, multiple_of=32).arrow_labels()
    with pytest.raises(ValueError, match="where the padding lies"):
        reader.arrow_batch(2).arrow_pad(BOTH).arrow_map(lambda table: table).arrow_labels().peek()
    with pytest.raises(ValueError, match=r"null item at .*row 1"):
        ArrowReader(pa.table({"input_ids": [[1], [2, None]]})).arrow_batch(2).arrow_labels().peek()
    with pytest.raises(TypeError, match="lists of integers"):
        ArrowReader(pa.table({"input_ids": [[0.5]]})).arrow_batch(2).arrow_labels()
