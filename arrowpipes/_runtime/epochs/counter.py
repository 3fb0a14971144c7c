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
    """Passes are numbered as they begin. Each worker notes its latest few as (token, passes so far) in one word.

    The token is the same for all workers of a pass. A worker that finds its token under a number that it has not used
    joins that pass, and else it begins the next.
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
        return int(words[_PIN]) if words[_STAMP] and words[_PIN] != _FREE else None

    def upcoming(self) -> int:
        pinned, words = self.pinned(), self._shared.words()
        return _passes(words) + int(words[_OFFSET]) if pinned is None else pinned

    def restore(self, epoch: int, pinned: bool) -> None:
        """Makes `epoch` the next, in the main process."""
        words = self._shared.words()
        words[_OFFSET] = epoch - _passes(words)
        self._set_pin(epoch if pinned else _FREE)

    def begin(self) -> int:
        """Begins a pass in the main process."""
        epoch, words = self.upcoming(), self._shared.words()
        words[_PASSES] = _passes(words) + 1
        return epoch

    def join(self, worker: int, token: Key, restored: tuple[int, bool] | None = None) -> int:
        """Begins a pass in a worker. `restored` does for this pass what `restore` would have, unless there is a pin."""
        words = self._shared.words(in_worker=True)
        seen, mark, slot = words.copy(), entropy(token) >> 97, worker % WORKER_SLOTS
        rings = seen[_HEADER:].reshape(WORKER_SLOTS, _RING)
        # A token recurs under torch.manual_seed, and this worker may have forgotten an older pass.
        recent = rings % (1 << _COUNT_BITS) > max(0, _passes(seen) - _RING)
        joinable = set(rings[recent & (rings >> _COUNT_BITS == mark)].tolist()) - set(rings[slot].tolist())
        passes = max(joinable) % (1 << _COUNT_BITS) if joinable else _passes(seen) + 1
        words[_HEADER + slot * _RING + passes % _RING] = mark << _COUNT_BITS | passes
        if (pinned := self.pinned(in_worker=True)) is not None:
            return pinned
        if restored:
            words[_OFFSET] = restored[0] - (passes - 1)
            if restored[1]:
                self._set_pin(restored[0], in_worker=True)
        return passes - 1 + int(words[_OFFSET])


def _passes(words: np.ndarray) -> int:
    return int(max(words[_PASSES], (words[_HEADER:] % (1 << _COUNT_BITS)).max()))
