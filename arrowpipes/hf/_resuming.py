"""Where a trainer goes on, worked out from the loader's state and not from the number of steps."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from .._loading.loader import ArrowLoader
from .._plan.ranges import ceil_div
from ._groups import Repeating

#: In a checkpoint's folder. It holds `ArrowLoader.state_dict()`, and so has that format's version.
#: `Repeating` may add a key.
STATE_FILE = "arrowpipes_state.json"
Loader = ArrowLoader | Repeating


class Resumption(NamedTuple):
    epoch: int
    #: How many of the epoch's batches the trainer is to count as done.
    batches_done: int
    #: By how many optimizer steps the run would be further on, had it always had this number of ranks and batch size.
    shift: int = 0


def save(state: dict[str, Any], checkpoint: Path) -> None:
    checkpoint.mkdir(parents=True, exist_ok=True)
    (checkpoint / STATE_FILE).write_text(json.dumps(state), "utf-8")


def _read(checkpoint: Path) -> dict[str, Any]:
    if not (checkpoint / STATE_FILE).exists():
        raise ValueError(
            f"{checkpoint} has no {STATE_FILE}, so it was not saved by TrainerMixin, and its place in the data is not "
            "known. To take its weights and start the epoch afresh, pass ignore_data_skip=True."
        )
    return json.loads((checkpoint / STATE_FILE).read_text("utf-8"))


def first_that_fits(makers: Iterable[Callable[[], Loader]], checkpoint: Path) -> Loader | None:
    state = _read(checkpoint)
    for make in makers:
        try:
            loader = make()
            loader.load_state_dict(state)
        except ValueError:
            continue
        return loader
    return None


def resume(outer: Loader, checkpoint: Path, accumulation: int) -> Resumption:
    """Loads the checkpoint's state into the loader. `accumulation` is the number of batches in an optimizer step."""
    outer.load_state_dict(_read(checkpoint))
    loader = outer.loader if isinstance(outer, Repeating) else outer
    steps_done = json.loads((checkpoint / "trainer_state.json").read_text("utf-8"))["global_step"]
    try:
        batches = len(outer)
    except TypeError:  # the trainer then takes an epoch to have max_steps, and ends it when the loader does
        return Resumption(loader.epoch, steps_done * accumulation)
    epoch, left = loader.epoch, _batches_left(loader)
    if isinstance(outer, Repeating):
        left = max(0, left * outer.repeats - outer.given)
    if not left:
        epoch, left = epoch + 1, batches
    shift = (epoch + 1) * ceil_div(batches, accumulation) - ceil_div(left, accumulation) - steps_done
    return Resumption(epoch, max(0, batches - left) // accumulation * accumulation, shift)


def _batches_left(loader: ArrowLoader[Any]) -> int:
    if loader._fixed:
        return loader._fixed.steps - loader._fixed.done
    position = loader._loaded and loader._loaded.position
    return loader._work.schedule(loader._topology(), position).steps or 0
