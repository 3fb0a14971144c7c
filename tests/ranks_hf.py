"""TrainerMixin. test_trainer_mixin.py runs these checks on one rank, and under torchrun on two."""

import json
from itertools import chain, islice, repeat
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
import torch.distributed as dist
import transformers
from epoch_helpers import table
from launching import gathered, run_checks
from tokenizer_helpers import PARAGRAPHS, TEMPLATE, tiny_llama, wrapped_tokenizer

from arrowpipes import ArrowLoader, ArrowReader
from arrowpipes.hf import TrainerMixin


def ranks():
    return dist.get_world_size() if dist.is_initialized() else 1


def of_all_ranks(rows):
    return list(chain(*gathered(rows))) if dist.is_initialized() else rows


def settings(folder, kind=transformers.TrainingArguments, **options):
    quiet = {"report_to": [], "disable_tqdm": True, "logging_strategy": "no", "bf16": False}
    defaults = {"per_device_train_batch_size": 4, "per_device_eval_batch_size": 8, "save_steps": 1}
    backend = {"ddp_backend": "gloo"} if dist.is_initialized() else {}
    return kind(str(folder), use_cpu=True, **(quiet | defaults | backend | options))


class Trainer(TrainerMixin, transformers.Trainer):
    pass


class Model(torch.nn.Module):
    """It notes each batch's ids. A row's loss in an evaluation is its id, which is also its output."""

    def __init__(self):
        super().__init__()
        self.weight, self.seen, self.batches_at = torch.nn.Parameter(torch.ones(1)), [], {}

    def forward(self, id, labels=None):
        self.seen += [id.tolist()] if self.training else []
        return {"loss": (id * (self.weight if self.training else 1.0)).mean(), "logits": id.float()}


class NoteSteps(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, model, **others):
        model.batches_at[state.global_step] = len(model.seen)


def rows(count):
    return ArrowReader(pa.table({"id": range(count), "label": range(count), "unused": ["text"] * count}))


def packed():
    """13 batches an epoch on one rank."""
    documents = ArrowReader(table(52 * ranks())).arrow_shuffle().arrow_pack("tokens", 4, buffer_size=100)
    return documents.arrow_rename(tokens="id").arrow_batch(3).arrow_to_tensor()


def trained(folder, data, checkpoint=None, **options):
    trainer = Trainer(Model(), settings(folder, **options), train_dataset=data, callbacks=[NoteSteps])
    trainer.train(checkpoint and f"{folder}/checkpoint-{checkpoint}")
    trainer.accelerator.wait_for_everyone()  # for rank 0 to finish its checkpoint
    return trainer


def resumes_exactly(folder, make, steps, **options):
    """Returns the unbroken run's batches."""
    whole = trained(folder, make(), **options)
    for step in steps:
        done = whole.model.batches_at[step]
        resumed = trained(folder, make(), step, **options | {"save_strategy": "no"})
        assert resumed.model.seen == whole.model.seen[done:], step
        assert torch.equal(resumed.model.weight, whole.model.weight)
        assert resumed.state.global_step == whole.state.global_step
    return whole.model.seen


def check_a_packed_pipe_resumes_in_a_later_epoch():
    loader = ArrowLoader(packed())
    epoch = sum(1 for _ in ArrowLoader(packed()))
    assert epoch == 13 or ranks() > 1
    seen = resumes_exactly("packed", packed, (epoch, 20), max_steps=30)
    assert seen == [batch["id"].tolist() for batch in islice(chain.from_iterable(repeat(loader)), 30)]


def check_counted_rows_resume_with_accumulation():
    def make():
        return rows(18 * ranks()).arrow_shuffle().arrow_to_tensor()

    seen = resumes_exactly("counted", make, (1, 3, 5, 6), num_train_epochs=2, gradient_accumulation_steps=2)
    first, second = (of_all_ranks(list(chain(*batches))) for batches in (seen[:5], seen[5:]))
    assert sorted(first) == sorted(second) == list(range(18 * ranks())) and first != second


def check_an_endless_loader_resumes():
    def make():
        return ArrowLoader(rows(10).arrow_select("id").arrow_shuffle().arrow_repeat().arrow_to_tensor(), batch_size=4)

    resumes_exactly("endless", make, (4,), max_steps=7)


def check_epochs_of_a_fixed_length_resume():
    def make():
        return ArrowLoader(rows(10).arrow_select("id").arrow_repeat().arrow_to_tensor(), batch_size=4, steps=3)

    assert len(resumes_exactly("fixed", make, (3, 4), num_train_epochs=2)) == 6


def check_a_resume_reads_nothing_again():
    calls = []

    def noted(batch):
        calls.extend(batch["id"].to_pylist())
        return batch

    def make():
        return rows(24 * ranks()).arrow_batch(4).arrow_map(noted).arrow_to_tensor()

    trained("read", make(), num_train_epochs=1)
    pipe = make()
    pipe.schema  # noqa: B018, since this tries the function
    calls.clear()
    seen = trained("read", pipe, 4, num_train_epochs=1).model.seen
    assert len(seen) == 2 and calls == list(chain(*seen))


def resizable(kind):
    pipe = rows(80).arrow_shuffle()
    return (pipe.arrow_filter(pc.field("id") >= 0) if kind == "uncounted" else pipe).arrow_to_tensor()


def check_checkpoints_for_a_resize():
    """Another test resumes from these."""
    for kind in ("counted", "uncounted"):
        seen = of_all_ranks(list(chain(*trained(f"resize-{kind}", resizable(kind), max_steps=3).model.seen)))
        assert len(set(seen)) == 12 * ranks()
        Path(f"resize-{kind}", "seen.json").write_text(json.dumps(seen))


def check_an_evaluation_counts_each_row_once():
    def metrics(prediction):
        assert np.array_equal(prediction.predictions, prediction.label_ids)
        assert len(prediction.losses) == len(prediction.label_ids)
        return {"ids": prediction.label_ids.tolist()}

    pipes = {
        "uneven": (rows(41), 41),
        "filtered": (rows(60).arrow_filter(pc.field("id") < 33), 33),  # one rank has a batch more
        "single": (rows(60).arrow_filter(pc.field("id") < 1), 1),  # a rank has no rows
    }
    data = {name: pipe.arrow_to_tensor() for name, (pipe, _) in pipes.items()}
    options = settings("evaluated", include_for_metrics=["loss"], eval_strategy="epoch")
    trainer = Trainer(Model(), options, eval_dataset=data, compute_metrics=metrics)
    found = trainer.evaluate()
    for name, (_, count) in pipes.items():
        assert found[f"eval_{name}_ids"] == list(range(count))
        assert found[f"eval_{name}_loss"] == pytest.approx((count - 1) / 2)
    assert trainer.evaluate(rows(9).arrow_drop("unused"))["eval_ids"] == list(range(9))  # through the collator
    assert trainer.predict(data["uneven"]).predictions.tolist() == list(range(41))
    assert trainer.args.eval_strategy == "epoch" and trainer.eval_dataset is data


def check_metrics_by_the_batch():
    seen = []

    def metrics(prediction, compute_result):
        seen.extend(prediction.label_ids.tolist())
        return {"ids": sorted(seen)} if compute_result else None

    trainer = Trainer(Model(), settings("batched", batch_eval_metrics=True), compute_metrics=metrics)
    assert trainer.evaluate(rows(41).arrow_to_tensor())["eval_ids"] == list(range(41))


def conversations(count):
    messages = [
        [{"role": "user", "content": text[:20]}, {"role": "assistant", "content": text[20:60] + "."}]
        for text in PARAGRAPHS[:count]
    ]
    return ArrowReader(pa.table({"messages": messages})).arrow_tokenize(wrapped_tokenizer(TEMPLATE), "messages")


def same_weights(first, second):
    return all(map(torch.equal, first.model.parameters(), second.model.parameters()))


def check_trl():
    import trl

    class SFTTrainer(TrainerMixin, trl.SFTTrainer):
        pass

    def run(checkpoint):
        data = conversations(40).arrow_shuffle().arrow_pack(["input_ids", "loss_mask"], 128, strategy="best_fit")
        options = {"max_steps": 4, "save_steps": 2, "eval_strategy": "steps", "eval_steps": 4, "learning_rate": 1e-2}
        trainer = SFTTrainer(
            tiny_llama(),
            settings("trl", trl.SFTConfig, per_device_eval_batch_size=1, **options),
            train_dataset=data.arrow_labels(),
            eval_dataset=conversations(5).arrow_labels(),
            processing_class=wrapped_tokenizer(TEMPLATE),
        )
        trainer.train(checkpoint)
        trainer.accelerator.wait_for_everyone()
        return trainer

    whole = run(None)
    assert same_weights(whole, run("trl/checkpoint-2"))
    assert not torch.equal(whole.model.lm_head.weight, tiny_llama().lm_head.weight)
    alone = ArrowReader(pa.concat_tables(conversations(5)), rank=0, world_size=1)  # this rank's conversations
    batches = alone.arrow_batch(1).arrow_labels().arrow_to_tensor()
    losses = of_all_ranks([whole.model(**batch).loss.item() for batch in batches])
    logged = next(each for each in whole.state.log_history if "eval_loss" in each)
    assert len(losses) == 5 and logged["eval_loss"] == pytest.approx(np.mean(losses), rel=1e-4)


def check_sentence_transformers():
    import sentence_transformers as st
    from sentence_transformers.sentence_transformer import losses, modules

    class EmbeddingTrainer(TrainerMixin, st.SentenceTransformerTrainer):
        pass

    def run(checkpoint):
        torch.manual_seed(0)
        layer = modules.StaticEmbedding(wrapped_tokenizer(), embedding_dim=16)
        model = st.SentenceTransformer(modules=[layer], device="cpu")
        texts = [each for each in PARAGRAPHS if len(each) > 200][:41]
        pairs = ArrowReader(pa.table({"anchor": [t[:100] for t in texts], "positive": [t[100:200] for t in texts]}))
        options = {"num_train_epochs": 2, "save_steps": 4, "eval_strategy": "epoch", "learning_rate": 0.1}
        trainer = EmbeddingTrainer(
            model,
            settings("embedding", st.SentenceTransformerTrainingArguments, **options),
            train_dataset=pairs.arrow_shuffle(),
            eval_dataset=pairs,
            loss=losses.MultipleNegativesRankingLoss(model),
        )
        trainer.train(checkpoint)
        first, second = (each["eval_loss"] for each in trainer.state.log_history if "eval_loss" in each)
        assert trainer.evaluate(pairs)["eval_loss"] == second < first
        return trainer

    assert same_weights(run(None), run("embedding/checkpoint-8"))


def check_ranks_train_one_model_after_an_evaluation():
    pipe = rows(8 * ranks()).arrow_to_tensor()
    trainer = Trainer(Model(), settings("baseline", save_strategy="no", optim="sgd", max_grad_norm=0), None, pipe, pipe)
    trainer.evaluate()
    trainer.train()
    weights = of_all_ranks([trainer.model.weight.item()])
    assert len(set(weights)) == 1 and weights[0] != 1


if __name__ == "__main__":
    run_checks(globals())
