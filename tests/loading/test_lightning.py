"""Lightning in one process, where a scheduler asks for the number of steps before the checkpoint is restored."""

import pyarrow.compute as pc
import pytest
import pytorch_lightning as pl
import torch
from stage_helpers import numbers

from arrowpipes import ArrowLoader

pytestmark = pytest.mark.filterwarnings("ignore")

LOADERS = {
    "counted": lambda: ArrowLoader(numbers(12).arrow_shuffle().arrow_batch(4).arrow_to_tensor()),
    "uncounted": lambda: ArrowLoader(
        numbers(20).arrow_shuffle().arrow_filter(pc.field("id") < 12).arrow_batch(4).arrow_to_tensor()
    ),
    "steps": lambda: ArrowLoader(numbers(20).arrow_shuffle().arrow_repeat().arrow_batch(4).arrow_to_tensor(), steps=3),
}


class Scheduled(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = torch.nn.Linear(1, 1), []

    def training_step(self, batch):
        self.seen.append(batch["id"].tolist())
        return self.layer(torch.ones(1)).sum()

    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), 0)


class Unscheduled(Scheduled):
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0)


class RestoringLate(pl.strategies.SingleDeviceStrategy):
    """As FSDP and DeepSpeed do."""

    restore_checkpoint_after_setup = True


def fit(loader, checkpoint=None, saver=None, kind=Scheduled, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    module = kind()
    trainer = pl.Trainer(accelerator="cpu", callbacks=saver, enable_checkpointing=bool(saver), **quiet, **options)
    trainer.fit(module, loader, ckpt_path=checkpoint)
    return module.seen


@pytest.mark.parametrize("moment", [{"every_n_train_steps": 1}, {"save_on_train_epoch_end": True}], ids=str)
@pytest.mark.parametrize("kind", LOADERS)
def test_every_checkpoint_resumes_exactly(kind, moment, tmp_path):
    saver = pl.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, auto_insert_metric_name=False, **moment)
    seen, plain = fit(LOADERS[kind](), saver=saver, max_epochs=2), LOADERS[kind]()
    assert seen == [batch["id"].tolist() for _ in range(2) for batch in plain]
    for checkpoint in tmp_path.iterdir():
        if (step := int(checkpoint.stem)) < len(seen):
            assert fit(LOADERS[kind](), checkpoint, max_epochs=2) == seen[step:], step


def test_a_strategy_that_reads_the_checkpoint_late_resumes_exactly_or_says_why_not(tmp_path):
    def run(kind, checkpoint=None):
        saver = pl.callbacks.ModelCheckpoint(tmp_path / kind, "{step}", every_n_train_steps=2, save_top_k=-1)
        return fit(LOADERS[kind](), checkpoint, saver, max_epochs=2, strategy=RestoringLate())

    assert run("counted")[4:] == run("counted", tmp_path / "counted" / "step=4.ckpt")
    assert len(run("uncounted")) == 6
    with pytest.raises(RuntimeError, match=r"use trainer\.max_steps"):
        run("uncounted", tmp_path / "uncounted" / "step=4.ckpt")


def every_step(folder):
    options = {"save_top_k": -1, "auto_insert_metric_name": False, "every_n_train_steps": 1}
    return pl.callbacks.ModelCheckpoint(folder, "{step}", **options)


@pytest.mark.parametrize("kind", [Scheduled, Unscheduled])
@pytest.mark.parametrize(
    "wrap", [lambda pipe: pipe, lambda pipe: torch.utils.data.DataLoader(pipe.as_dataset(), batch_size=None)]
)
def test_a_resume_without_a_position_is_refused_and_a_loader_starts_the_epoch_over(wrap, kind, tmp_path):
    def run(wrap, step=None, saver=None):
        pipe = numbers(12).arrow_shuffle().arrow_batch(4).arrow_to_tensor()
        return fit(wrap(pipe), step and tmp_path / f"{step}.ckpt", saver, kind, max_epochs=3)

    run(wrap, saver=every_step(tmp_path))
    assert len(run(wrap, 3)) == 6
    with pytest.raises(RuntimeError) as caught:
        run(wrap, 4)
    assert "Pass ArrowLoader(pipe)" in f"{caught.value} {caught.value.__context__}"  # Lightning's teardown may fail too
    with pytest.warns(UserWarning, match="its epoch starts over"):
        assert run(ArrowLoader, 4) == run(ArrowLoader)[3:]


@pytest.mark.parametrize("kind", [Scheduled, Unscheduled])
@pytest.mark.parametrize("size", [2, 5, 12])
def test_another_batch_size_finishes_the_epoch(size, kind, tmp_path):
    def run(size, step=None, saver=None):
        loader = ArrowLoader(numbers(24).arrow_shuffle().arrow_batch(size).arrow_to_tensor())
        batches = fit(loader, step and tmp_path / f"{step}.ckpt", saver, kind, max_epochs=2)
        return [row for batch in batches for row in batch]

    seen = run(4, saver=every_step(tmp_path))
    for step in (1, 2, 5):
        rows = seen[: 4 * step] + run(size, step)
        assert sorted(rows[:24]) == sorted(rows[24:]) == list(range(24)), step
