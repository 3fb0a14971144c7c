"""Pipes in the trainers of transformers, TRL and sentence-transformers."""

import json
import shutil
import time
from itertools import chain

import pyarrow as pa
import pytest
import ranks_hf
import torch
import transformers
from launching import checks_in, folder_for, torchrun
from ranks_hf import Model, Trainer, conversations, resizable, rows, settings, trained
from tokenizer_helpers import tiny_llama, wrapped_tokenizer

from arrowpipes import ArrowLoader, ArrowReader
from arrowpipes.hf import TrainerMixin

pytest.importorskip("transformers", "5.27")
CHECKS = checks_in("ranks_hf.py")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    return folder_for("ranks_hf.py", tmp_path_factory), torchrun("ranks_hf.py", tmp_path_factory)


@pytest.mark.parametrize("check", CHECKS)
def test_on_one_rank(check):
    getattr(ranks_hf, check)()


@pytest.mark.parametrize("check", CHECKS)
def test_on_two_ranks(two_ranks, check):
    two_ranks[1](check)


@pytest.mark.parametrize(
    ("kind", "options", "epochs"),
    [
        ("counted", {"num_train_epochs": 2}, 2),
        ("counted", {"num_train_epochs": 2, "per_device_train_batch_size": 30, "gradient_accumulation_steps": 2}, 2),
        ("counted", {"max_steps": 3 + 14 + 20}, 2),
        ("uncounted", {"max_steps": 3 + 14, "dataloader_num_workers": 2}, 1),
    ],
)
def test_a_run_of_two_ranks_goes_on_with_one(two_ranks, kind, options, epochs):
    shutil.copytree(two_ranks[0] / f"resize-{kind}", "run")
    seen = json.loads((two_ranks[0] / f"resize-{kind}" / "seen.json").read_text())
    trainer = trained("run", resizable(kind), 3, save_strategy="no", **options)
    seen += chain(*trainer.model.seen)
    assert [sorted(seen[start : start + 80]) for start in range(0, len(seen), 80)] == [list(range(80))] * epochs
    assert trainer.state.global_step == trainer.state.max_steps


def test_other_data_sets_are_left_to_the_trainer():
    data = [{"id": number, "label": number} for number in range(12)]
    whole = trained("run", data, num_train_epochs=1).model.seen
    assert sorted(chain(*whole)) == list(range(12))
    assert trained("run", data, 1, num_train_epochs=1).model.seen == whole[1:]
    with pytest.raises(ValueError, match=r"checkpoint-1 has no arrowpipes_state\.json.*ignore_data_skip"):
        trained("run", rows(12).arrow_to_tensor(), 1)
    afresh = trained("run", rows(12).arrow_to_tensor(), 1, max_steps=2, ignore_data_skip=True)
    assert afresh.model.seen == [[0, 1, 2, 3]]


def test_the_share_waited_since_the_last_log_is_logged():
    def slow_at_first(table):
        time.sleep(0.3 * (0 in table["id"].to_pylist()))
        return table

    class Pause(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            time.sleep(0.1)

    pipe = rows(12).arrow_batch(4).arrow_map(slow_at_first).arrow_to_tensor()
    options = settings("run", max_steps=5, logging_strategy="steps", logging_steps=1, save_strategy="no")
    trainer = Trainer(Model(), options, None, pipe, callbacks=[Pause])
    trainer.train()
    shares = [each["loader_waited_share"] for each in trainer.state.log_history if "loss" in each]
    assert len(shares) == 5 and all(0 <= share < 1 for share in shares)
    assert min(shares[0], shares[3]) > max(shares[1], shares[4])


def test_the_latest_checkpoint_is_found():
    trained("run", rows(12).arrow_to_tensor(), max_steps=2)
    trainer = Trainer(Model(), settings("run", max_steps=3), None, rows(12).arrow_to_tensor())
    trainer.train(resume_from_checkpoint=True)
    assert trainer.model.seen == [[8, 9, 10, 11]]


@pytest.mark.parametrize("tensors", [False, True])
def test_a_collator_gets_rows(tensors):
    def collate(given):
        return {"id": torch.tensor([int(row["id"]) + 100 for row in given])}

    pipe = rows(6).arrow_to_tensor() if tensors else rows(6)
    loader = Trainer(Model(), settings("run"), collate, pipe).get_train_dataloader()
    assert [batch["id"].tolist() for batch in loader] == [[100, 101, 102, 103], [104, 105]]


@pytest.mark.parametrize(
    ("make", "options", "error"),
    [
        (lambda: rows(6).arrow_batch(2).arrow_to_tensor(), {"data_collator": list}, "no rows to collate"),
        (lambda: conversations(2), {"data_collator": list}, "ignore 'loss_mask'"),
        (lambda: {"a": rows(6)}, {}, "one pipe.*arrow_mux"),
    ],
)
def test_mistakes_in_training_data(make, options, error):
    with pytest.raises((TypeError, ValueError), match=error):
        Trainer(Model(), settings("run"), train_dataset=make(), **options).train()


def test_masks_and_packed_rows_need_no_last_stage():
    for pipe in (conversations(6), conversations(6).arrow_pack("input_ids", 128)):
        loaders = [
            Trainer(tiny_llama(), settings("run"), train_dataset=each).get_train_dataloader()
            for each in (pipe, pipe.arrow_labels())
        ]
        first, second = ([batch["labels"].tolist() for batch in loader] for loader in loaders)
        assert first == second != []


def test_a_model_without_keywords_for_packed_rows_does_not_get_them():
    class Plain(torch.nn.Linear):
        def forward(self, input_ids, labels, position_ids):
            raise NotImplementedError

    pipe = conversations(6).arrow_pack("input_ids", 128)
    trainer = Trainer(Plain(1, 1), settings("run", remove_unused_columns=False), train_dataset=pipe)
    assert list(next(iter(trainer.get_train_dataloader()))) == ["input_ids", "labels", "position_ids"]


def mix_of_batches(pipe, strategy="all_exhausted_without_replacement", **options):
    inner = pipe.arrow_batch(4, **options).arrow_mux(pipe.arrow_batch(4, unique="id", **options))
    return inner.arrow_mux(pipe.arrow_head(7).arrow_batch(4, **options), stopping_strategy=strategy)


@pytest.mark.parametrize(
    "make",
    [
        lambda pipe, **options: pipe.arrow_batch(4, **options),
        lambda pipe, **options: pipe.arrow_batch(4, unique="id", **options),
        mix_of_batches,
        lambda pipe, **options: mix_of_batches(pipe, "all_exhausted", **options).arrow_repeat(2),
    ],
)
def test_drop_last_reaches_the_pipes_own_batches(make):
    for rank in range(2):
        pipe = ArrowReader(pa.table({"id": range(21)}), rank=rank, world_size=2)
        options = settings("run", dataloader_drop_last=True)
        loader = Trainer(Model(), options, train_dataset=make(pipe).arrow_to_tensor()).get_train_dataloader()
        found = [batch["id"].tolist() for batch in loader]
        assert found == [batch["id"].to_pylist() for batch in ArrowLoader(make(pipe, drop_last=True))]
        assert set(map(len, found)) == {4}


def test_batches_of_one_row_need_not_divide_among_the_ranks():
    pipe = ArrowReader(pa.table({"id": range(5)}), rank=0, world_size=2)
    with pytest.warns(UserWarning, match="leaves its last few out"):
        loader = Trainer(Model(), settings("run", per_device_train_batch_size=1), None, pipe).get_train_dataloader()
    assert len(list(loader)) == 2


def test_a_model_that_would_mix_packed_documents_is_refused():
    model = transformers.BloomForCausalLM(transformers.BloomConfig(vocab_size=400, hidden_size=8, n_head=2))
    with pytest.raises(ValueError, match="BloomForCausalLM takes no position_ids"):
        Trainer(
            model, settings("run", max_steps=1), train_dataset=conversations(9).arrow_pack("input_ids", 128)
        ).train()


def test_other_mistakes():
    with pytest.raises(TypeError, match="must come before"):
        type("Backwards", (transformers.Trainer, TrainerMixin), {})
    with pytest.raises(TypeError, match="Weighted samples its rows in a way of its own"):
        type("Weighted", (Trainer,), {"_get_train_sampler": list})(Model(), settings("run"), train_dataset=rows(6))
    with pytest.raises(ValueError, match="shifts labels by itself"):
        Trainer(tiny_llama(), settings("run"), train_dataset=conversations(2).arrow_labels(shift=True)).train()
    with pytest.raises(ValueError, match="endless"):
        Trainer(Model(), settings("run")).evaluate(rows(6).arrow_repeat())
    grouping = settings("run", train_sampling_strategy="group_by_length")
    with pytest.warns(UserWarning, match="train_sampling_strategy= has no effect.*bucket_by"):
        Trainer(Model(), grouping, train_dataset=ArrowReader(pa.table({"id": [1]}))).get_train_dataloader()


def first_packed_batch(collator, then=lambda pipe: pipe):
    pipe = ArrowReader(pa.table({"input_ids": [[5, 6, 7], [8]]})).arrow_pack("input_ids", 8, eos=2, pad_value=9)
    trainer = Trainer(tiny_llama(), settings("run", max_steps=1), collator, then(pipe))
    return next(iter(trainer.get_train_dataloader()))


@pytest.mark.parametrize("then", [lambda pipe: pipe, lambda pipe: pipe.arrow_to_tensor()])
def test_a_stock_collator_does_not_train_on_the_padding_of_packed_rows(then):
    causal = transformers.DataCollatorForLanguageModeling(wrapped_tokenizer(), mlm=False)
    for collator in causal, transformers.default_data_collator:
        batch = first_packed_batch(collator, then)
        assert batch["labels"].tolist() == [[-100, 6, 7, 2, -100, 2, -100, -100]]
        assert batch["position_ids"][0, :6].tolist() == [0, 1, 2, 3, 0, 1] and "attention_mask" not in batch


def test_a_masking_collator_gets_packed_rows_without_padding():
    tokenizer = wrapped_tokenizer()
    tokenizer.mask_token = "<s>"
    batch = first_packed_batch(transformers.DataCollatorForLanguageModeling(tokenizer, mlm_probability=1.0))
    assert batch["labels"].tolist() == [[5, 6, 7, -100, 8, -100]]
