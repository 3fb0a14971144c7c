"""Run by test_hosts.py on two ranks: the recipes for accelerate, the transformers Trainer and Lightning."""

from itertools import islice
from pathlib import Path

import pyarrow.compute as pc
import pytest
import pytorch_lightning as pl
import torch
import torch.distributed as dist
import transformers
from accelerate import Accelerator
from accelerate.data_loader import prepare_data_loader
from accelerate.utils import send_to_device
from epoch_helpers import drain, ids, table
from launching import gathered, run_checks

from arrowpipes import ArrowLoader, ArrowReader

ROWS = 21
STEPS = 3


def reader(rows=ROWS, **placement):
    return ArrowReader(table(rows), **placement).arrow_drop("tokens").arrow_shuffle(8)


def doubled(batch):
    return {**batch, "x": batch["id"][:, None] * 2.0}


def loader_of(pipe, **options):
    return ArrowLoader(pipe.arrow_batch(4).arrow_to_tensor().map(doubled), **options)


def two_epochs(loader):
    return [batch["id"] for _ in range(2) for batch in drain(loader)]


def every_row_once(batches):
    return sorted(row for rank in gathered(batches) for batch in rank for row in batch) == list(range(ROWS))


def check_accelerate():
    accelerator, loader, seen = Accelerator(cpu=True), loader_of(reader(), num_workers=2), []
    model = torch.nn.Linear(1, 1)
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=1e-4))
    accelerator.register_for_checkpointing(loader)
    for batch in loader:
        accelerator.backward(model(send_to_device(batch, accelerator.device)["x"]).mean())
        optimizer.step()
        seen.append(batch["id"].tolist())
        if len(seen) == 1:
            accelerator.save_state("accelerate")
    assert accelerator.num_processes == 2 and every_row_once(seen)
    accelerator.load_state("accelerate")
    assert ids(drain(loader)) == [row for batch in seen[1:] for row in batch]


def check_accelerate_may_not_share_the_rows_out_again():
    rows = torch.utils.data.DataLoader(reader().arrow_to_tensor().as_dataset(), batch_size=4)
    for dispatch, loader in [(True, loader_of(reader())), (False, rows)][
        dist.get_rank() :
    ]:  # only rank 0 reads what is dispatched
        options = {"put_on_device": True, "dispatch_batches": dispatch}
        with pytest.raises(RuntimeError, match=r"accelerator\.prepare"):
            next(iter(prepare_data_loader(loader, torch.device("cpu"), **options)))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = torch.nn.Linear(1, 1), []

    def forward(self, id, x):
        self.seen.append(id.tolist())
        return {"loss": self.layer(x).mean()}


class ArrowTrainer(transformers.Trainer):
    def get_train_dataloader(self):
        return self.train_dataset


class SetEpoch(transformers.TrainerCallback):
    def on_epoch_begin(self, args, state, control, train_dataloader, **kwargs):
        train_dataloader.set_epoch(int(state.epoch))


def check_the_transformers_trainer():
    def seen_from(checkpoint):
        arguments = transformers.TrainingArguments(
            "trainer", use_cpu=True, ddp_backend="gloo", num_train_epochs=2, save_steps=1, report_to=[]
        )
        model = Model()
        ArrowTrainer(model, arguments, train_dataset=loader_of(reader()), callbacks=[SetEpoch]).train(checkpoint)
        return model.seen

    seen = seen_from(None)
    assert seen == two_epochs(loader_of(reader())) and every_row_once(seen[:STEPS]) and every_row_once(seen[STEPS:])
    if transformers.__version__.startswith("4."):
        return  # its Trainer can't load its own optimizer state on several CPU ranks
    for step in (1, 3, 4):
        assert seen_from(f"trainer/checkpoint-{step}") == seen[step:], step


class Module(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = Model()

    def training_step(self, batch):
        return self.model(**batch)

    def validation_step(self, batch):
        self.log("size", float(len(batch["id"])), batch_size=1, sync_dist=True)

    def predict_step(self, batch):
        return batch["x"][:, 0].tolist()

    def predict_dataloader(self):
        return ArrowLoader(reader().arrow_to_tensor().map(lambda row: {"x": row["id"][None] * 2.0}), batch_size=4)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1e-4)


def lightning(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
    return pl.Trainer(accelerator="cpu", devices=2, strategy="ddp", **quiet, **options)


def lightning_resumes(name, make, validate=False, **limits):
    """From a checkpoint after each batch, each validation and each epoch. Returns the unbroken run's batches."""

    def seen_from(checkpoint, *callbacks):
        module, validation = Module(), loader_of(reader(8)) if validate else None
        trainer = lightning(callbacks=list(callbacks), enable_checkpointing=bool(callbacks), **limits)
        trainer.fit(module, make(), validation, ckpt_path=checkpoint)
        return module.model.seen

    moments = {"batch": {"every_n_train_steps": 1}, "epoch": {"save_on_train_epoch_end": True}}
    if validate:
        moments["validation"] = {"save_on_train_epoch_end": False, "monitor": "size"}
    savers = [pl.callbacks.ModelCheckpoint(name, each + "-{step}", save_top_k=-1, **moments[each]) for each in moments]
    seen = []
    for saver in savers:
        seen = seen_from(None, saver)
    checkpoints, wrong = sorted(Path(name).glob("*.ckpt")), {}
    assert len(checkpoints) > len(seen)
    for checkpoint in checkpoints:
        step = torch.load(checkpoint, weights_only=True)["global_step"]
        if step < len(seen) and (found := seen_from(checkpoint)) != seen[step:]:
            wrong[checkpoint.name] = found
    assert not wrong, (seen, wrong)
    return seen


def check_lightning():
    seen = lightning_resumes("counted", lambda: loader_of(reader()), max_epochs=2)
    assert seen == two_epochs(loader_of(reader())) and every_row_once(seen[:STEPS]) and every_row_once(seen[STEPS:])


def check_lightning_with_validation():
    seen = lightning_resumes("validated", lambda: loader_of(reader()), validate=True, max_epochs=2)
    assert seen == two_epochs(loader_of(reader()))


def check_lightning_with_a_limit_on_batches():
    seen = lightning_resumes("limited", lambda: loader_of(reader()), max_epochs=2, limit_train_batches=2)
    assert seen == [batch for step, batch in enumerate(two_epochs(loader_of(reader()))) if step % STEPS < 2]


def check_lightning_with_uncounted_rows():
    def make():
        return loader_of(reader(30).arrow_filter(pc.field("id") < ROWS))

    assert lightning_resumes("uncounted", make, max_epochs=2) == two_epochs(make())


def check_lightning_with_uncounted_rows_and_validation():
    def make():
        return loader_of(reader(30).arrow_filter(pc.field("id") < ROWS))

    assert lightning_resumes("uncounted-validated", make, validate=True, max_epochs=2) == two_epochs(make())


def check_lightning_with_endless_rows():
    def make():
        return loader_of(reader().arrow_repeat())

    assert lightning_resumes("endless", make, max_steps=4) == [batch["id"] for batch in drain(islice(make(), 4))]


def check_lightning_predicts():
    for loader in (None, Module().predict_dataloader(), loader_of(reader(), num_workers=1)):
        found = lightning(enable_checkpointing=False).predict(Module(), loader)
        assert len(found) == STEPS and every_row_once([[x / 2 for x in batch] for batch in found])


if __name__ == "__main__":
    run_checks(globals())
