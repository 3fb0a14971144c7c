"""Which epoch a pass is. Workers agree on it without a lock, and without a word from the main process."""

from __future__ import annotations

import operator
import time
from collections.abc import Sequence

import numpy as np

from ..._plan.seeds import Key, entropy
from ..._util.shared import WORKER_SLOTS, SharedWords

# The header: passes begun in the main process; epoch minus pass number; when it was last pinned or freed; the pin.
_PASSES, _OFFSET, _STAMP, _PIN, _HEADER = range(5)
_RING = 4
_FREE = -1
_COUNT_BITS = 32


class EpochCounter:
    """The count of a pipe's passes, in memory that it shares with its workers.

    Each worker notes its latest few as (token, passes so far) in one word. The token is the same for all workers of a
    pass. A worker that finds its token under a number that it has not used joins that pass, and else begins the next.
    """

    def __init__(self, upstream: Sequence[EpochCounter] = ()) -> None:
        self._shared = SharedWords(_HEADER + WORKER_SLOTS * _RING)
        self._pins: list[SharedWords] = [self._shared]
        self._pins += dict.fromkeys(words for epochs in upstream for words in epochs._pins)

    def pin(self, epoch: int) -> None:
        if isinstance(epoch, bool) or not hasattr(epoch, "__index__") or epoch < 0:
            raise ValueError(f"The epoch must be a whole number from 0 on, not {epoch!r}.")
        self._set_pin(operator.index(epoch))

    def _set_pin(self, epoch: int, in_worker: bool = False) -> None:
        latest = max(each.words(in_worker)[_STAMP] for each in self._pins)
        words = self._shared.words(in_worker)
        words[_PIN] = epoch
        words[_STAMP] = max(time.time_ns(), latest + 1)

    def pinned(self, in_worker: bool = False) -> int | None:
        """The latest pin of this pipe or of one that it was built from."""
        words = max((each.words(in_worker) for each in self._pins), key=lambda words: words[_STAMP])
        if not words[_STAMP] or words[_PIN] == _FREE:
            return None
        return int(words[_PIN])

    def upcoming(self) -> int:
        if (pinned := self.pinned()) is not None:
            return pinned
        words = self._shared.words()
        return _passes(words) + int(words[_OFFSET])

    def restore(self, epoch: int, pinned: bool) -> None:
        """Makes `epoch` the next, in the main process."""
        words = self._shared.words()
        words[_OFFSET] = epoch - _passes(words)
        self._set_pin(epoch if pinned else _FREE)

    def begin(self) -> int:
        """Begins a pass in the main process."""
        epoch = self.upcoming()
        words = self._shared.words()
        words[_PASSES] = _passes(words) + 1
        return epoch

    def join(self, worker: int, token: Key, restored: tuple[int, bool] | None = None) -> int:
        """Begins a pass in a worker. `restored` does for this pass what `restore` would have, unless there is a pin."""
        words = self._shared.words(in_worker=True)
        mark = entropy(token) >> 97
        slot = worker % WORKER_SLOTS
        passes = _pass_to_join(words.copy(), slot, mark)
        words[_HEADER + slot * _RING + passes % _RING] = mark << _COUNT_BITS | passes
        if (pinned := self.pinned(in_worker=True)) is not None:
            return pinned
        if restored:
            epoch, was_pinned = restored
            words[_OFFSET] = epoch - (passes - 1)
            if was_pinned:
                self._set_pin(epoch, in_worker=True)
        return passes - 1 + int(words[_OFFSET])


def _pass_to_join(words: np.ndarray, slot: int, mark: int) -> int:
    """The number of the latest pass that other workers have noted under this mark, or else that of a new one."""
    notes = words[_HEADER:].reshape(WORKER_SLOTS, _RING)
    # A token recurs under torch.manual_seed, and this worker may have forgotten an older pass.
    is_recent = notes % (1 << _COUNT_BITS) > max(0, _passes(words) - _RING)
    has_mark = notes >> _COUNT_BITS == mark
    joinable = set(notes[is_recent & has_mark].tolist()) - set(notes[slot].tolist())
    if not joinable:
        return _passes(words) + 1
    return max(joinable) % (1 << _COUNT_BITS)


def _passes(words: np.ndarray) -> int:
    return int(max(words[_PASSES], (words[_HEADER:] % (1 << _COUNT_BITS)).max()))
