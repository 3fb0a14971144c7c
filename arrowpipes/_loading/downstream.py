"""torch's stages that follow an Arrow pipe."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from typing import Any

from torch.utils.data import IterDataPipe
from torch.utils.data.datapipes.iter import Batcher, Filter, Mapper

from .._pipes import ArrowPipe


class Downstream:
    """Splits a chain into our pipe and the stages after it, which can then be run over any items."""

    def __init__(self, outer: Any) -> None:
        #: Each stage, last first, with the attribute that holds its source.
        self._stages: list[tuple[IterDataPipe, str]] = []
        pipe = outer
        while isinstance(pipe, IterDataPipe) and not isinstance(pipe, ArrowPipe):
            sources = [name for name, value in vars(pipe).items() if isinstance(value, IterDataPipe)]
            if len(sources) != 1:
                break
            stage = copy.copy(pipe)
            pipe = getattr(pipe, sources[0])
            setattr(stage, sources[0], None)
            self._stages.append((stage, sources[0]))
        if not isinstance(pipe, ArrowPipe):
            raise TypeError(
                f"ArrowLoader needs one Arrow pipe, perhaps followed by torch stages such as .map, not a "
                f"{type(pipe).__name__}. Start with ArrowReader or arrow_encode(), and combine pipes with arrow_mux."
            )
        self.pipe: ArrowPipe[Any] = pipe

    def __bool__(self) -> bool:
        return bool(self._stages)

    def other_than(self, *kinds: type) -> str | None:
        return next((type(stage).__name__ for stage, _ in self._stages if not isinstance(stage, kinds)), None)

    @property
    def regrouping(self) -> str | None:
        """A stage that doesn't yield one item for each."""
        return self.other_than(Mapper)

    @property
    def holding(self) -> str | None:
        """A stage that may hold items back, which a state would then lose."""
        return self.other_than(Mapper, Filter, Batcher)

    def over(self, items: Iterable[Any]) -> Iterator[Any]:
        if not self._stages:
            return iter(items)
        source: IterDataPipe = _ItemsPipe(items)
        for stage, attribute in reversed(self._stages):
            stage = copy.copy(stage)
            setattr(stage, attribute, source)
            source = stage
        return iter(source)


class _ItemsPipe(IterDataPipe):
    def __init__(self, items: Iterable[Any]) -> None:
        self._items = items

    def __iter__(self) -> Iterator[Any]:
        yield from self._items
