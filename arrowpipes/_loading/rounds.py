"""Writing in rounds, each of which ends with finished shards and the loader's position after their rows.

Ranks hold their rows until one has a shard's worth. They then trade them, so that each shard has a run of the input.
"""

from __future__ import annotations

import base64
import os
import pickle
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import chain, pairwise, zip_longest
from typing import Any, NamedTuple

import pyarrow as pa

from .._arrow.kinds import copied
from .._formats.write.groups import decoded_bytes
from .._formats.write.journal import Journal
from .._formats.write.shards import ShardLayout, Shards
from .._progress.history import History
from .._runtime import state as states
from .._util.warn import warn
from .loader import ArrowLoader
from .team import Team

#: What a rank wrote for one batch.
BatchTables = list[pa.Table]
#: Gives a table the schema, or raises.
Fit = Callable[[pa.Table, pa.Schema], pa.Table]


class _Status(NamedTuple):
    """What a rank tells the others when they meet."""

    turns: int
    size: int
    seconds: float
    done: bool
    schema: pa.Schema | None
    #: That of a batch without rows.
    empty: pa.Schema | None


class Rounds:
    """One rank's side of a write that can go on after a kill."""

    def __init__(self, journal: Journal, team: Team, layout: ShardLayout, seconds: float, fit: Fit) -> None:
        self._journal = journal
        self._team = team
        self._layout = layout
        self._seconds = seconds
        self._fit = fit
        #: Open between two meetings of the ranks.
        self._working = ExitStack()
        self._has_looped = False
        self._in_loop = False
        self._empty: pa.Schema | None = None
        self._begin_round()

    @contextmanager
    def writing(
        self, loader: ArrowLoader[Any] | None, schema: pa.Schema | None, overwrite: bool, partial: bool
    ) -> Iterator[None]:
        """The user's block."""
        self._loader = loader
        self._partial = partial
        self.schema = schema
        self._open(overwrite)
        with self._working, ExitStack() as watching:
            self._working.enter_context(self._team.working())
            if loader is not None:
                loader._watch = self._watch
                watching.callback(setattr, loader, "_watch", None)
            yield
            if not self._record.finished:
                self._check_no_rows_left()
                self._turns.append(self._turn)
                self._finish()
        self._team.on_first(lambda: self._journal.publish(self._record))
        self.paths = [self._journal.store.name(self._journal.path(name)) for name in self._record.shards]

    def _open(self, overwrite: bool) -> None:
        """Moves the loader to where the finished shards end."""
        team = self._team
        journal = self._journal
        state = None
        if self._loader is not None:
            team.on_all(self._check_loader)
            state = self._loader.state_dict(all_ranks=True)
        self._record = team.on_first(lambda: journal.find(state, self._suits, overwrite))
        if self._record.schema:
            self.schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(self._record.schema)))
        self._position: History | None = None
        if not self._record.finished:
            team.on_all(self._load_state)
            self._record = team.on_first(lambda: journal.begin(self._record))
            team.on_all(lambda: team.check_shared(journal.is_marked()))
            if overwrite and self._position is not None:
                warn(
                    f"{team.folder} holds a job that did not finish, which goes on in spite of overwrite=True. If the "
                    "model or your code has changed since, remove the folder, or it will mix the outputs of both."
                )
        elif not team.on_first(journal.is_marked):
            warn(
                f"{team.folder} is finished already, so the loop gets no batch. To write it anew, pass overwrite=True."
            )

    def _check_loader(self) -> None:
        loader = self._loader
        assert loader is not None
        if loader.steps is not None:
            raise ValueError("loader= needs a loader whose pass ends. Leave steps= out, and bound it with arrow_head.")
        if (ranks := loader._topology().ranks) != self._team.count:
            raise ValueError(
                f"The loader shares its rows among {ranks} rank(s), but {self._team.count} write to "
                f"{self._team.folder}. Give the loader and the writer the same group=."
            )
        if loader._watch:
            raise ValueError("Another open writer keeps this loader's position. Write all columns to one folder.")
        if loader._evens_steps():
            raise ValueError(
                f"To keep its ranks in step, the loader may leave its last batches out, because "
                f'{loader._work.uncounted}. To write every row, pass it uneven="ignore".'
            )

    def _suits(self, state: Any) -> bool:
        """Whether it is for the loader's data and chain."""
        if self._loader is None or state is None:
            return self._loader is None and state is None
        try:
            states.read(state, states.as_saved(state, self._loader._work.program))
        except ValueError:
            return False
        return True

    def _load_state(self) -> None:
        loader = self._loader
        state = self._record.state
        if loader is None or state is None or not self._record.sizes:
            return
        if loader.ordered and loader._work.uncounted:
            state = self._for_these_ranks(loader, state)
        loader.load_state_dict(state)
        self._position = loader._state().position

    def _for_these_ranks(self, loader: ArrowLoader[Any], state: Mapping[str, Any]) -> Mapping[str, Any]:
        """Ordered rows that can't be counted have no position on other lanes. But they make the same batches there.

        So the loader starts again, and passes over the batches that were written.
        """
        program = states.as_saved(state, loader._work.program)
        saved = states.read(state, program)
        start = states.State(saved.epoch, saved.pinned, pins=saved.pins)
        before = saved.progress
        now = loader._progress(start)
        if before is None or before.shape == now.shape:
            return state
        ranks, lanes, batch_size = before.shape
        if batch_size != now.shape[-1] or not all(step.keeps_rows for step in program.tail):
            raise ValueError(
                f"{self._team.folder} was begun with {ranks} rank(s), {lanes} lanes (ranks times workers) and batches "
                f"of {batch_size}. With ordered=True it needs the same, because {loader._work.uncounted}. Ranks and "
                "workers may change only if that stage comes before arrow_batch."
            )
        steps, ranks_ahead = divmod(before.steps * ranks, self._team.count)
        if self._team.rank < ranks_ahead:  # its batch of the next step is written already
            steps += 1
            self._turns.append([])
        self._next_meeting = 2
        return states.write(start._replace(skipping=steps), program)

    def _watch(self, items: Any) -> Iterator[Any]:
        """The loader's items. When the next is asked for, all that was made of the one before has been written."""
        if self._has_looped:
            raise RuntimeError(f"{self._team.folder} takes one loop over the loader, and this is a second.")
        self._has_looped = True
        with closing(items):
            if self._record.finished:
                return
            for item in items:
                self._check_start()
                self._in_loop = True
                yield item
                self._in_loop = False
                if not self._turn:
                    raise RuntimeError(
                        f"The next batch was asked for, but the last one has not been written to {self._team.folder}, "
                        "so a resume might lose rows. Call write for each batch, with no rows if there is "
                        "nothing to keep, and let nothing read ahead of the loop."
                    )
                self._end_turn()
        self._finish()

    def _check_start(self) -> None:
        assert self._loader is not None
        began = self._loader._resumed_from
        if began and began.position is not self._position and (self._position or not self._partial):
            raise RuntimeError(
                f"The loader doesn't begin where the rows in {self._team.folder} end. The writer keeps its position, "
                "so load no state and choose no other epoch. For the rest of an epoch in a new folder, pass "
                "partial=True."
            )

    def write(self, table: pa.Table) -> None:
        if self._loader is not None and not self._in_loop:
            raise RuntimeError(
                "With loader=, call write inside a loop over that loader, and begin the loop inside the `with` block."
            )
        table = copied(table)
        self._turn.append(table)
        self._size += sum(map(decoded_bytes, table.to_batches()))
        if table.num_rows:
            self.schema = table.schema
        else:
            self._empty = table.schema
        if self._loader is None:
            self._end_turn()

    def _check_no_rows_left(self) -> None:
        loader = self._loader
        if loader is None or self._partial:
            return
        if not (self._in_loop and self._turn and loader._schedule(loader._state().position).steps == 0):
            raise RuntimeError(
                f"The loop ended before the loader's last batch, so {self._team.folder} is unfinished. The next run "
                "goes on from its last shard. If these rows are all that you want, pass partial=True."
            )

    def _begin_round(self) -> None:
        self._turns: list[BatchTables] = []
        self._turn: BatchTables = []
        self._size = 0
        self._began = time.monotonic()
        self._next_meeting = 1

    def _end_turn(self) -> None:
        self._turns.append(self._turn)
        self._turn = []
        if len(self._turns) >= self._next_meeting:
            self._meet(done=False)

    def _finish(self) -> None:
        """A rank that has no more batches still takes part in the others' rounds."""
        while not self._record.finished:
            self._meet(done=True)

    def _meet(self, done: bool) -> None:
        """Ranks meet only a few times in a round, more often as it fills, so that they seldom wait for each other."""
        self._working.close()
        own = _Status(len(self._turns), self._size, time.monotonic() - self._began, done, self.schema, self._empty)
        statuses = self._team.gather(own)
        filled = max(max(each.size / self._layout.shard_bytes, each.seconds / self._seconds) for each in statuses)
        if filled >= 1 or all(each.done for each in statuses):
            self._commit(statuses)
            self._begin_round()
        elif self._team.peers:
            turns = max(each.turns for each in statuses)
            half_way = int(turns * (1 / max(filled, 1e-9) - 1) / 2)
            self._next_meeting = turns + max(1, min(turns, half_way))
        self._working.enter_context(self._team.working())

    def _commit(self, statuses: list[_Status]) -> None:
        team = self._team
        record = self._record
        going = [rank for rank, each in enumerate(statuses) if not each.done]
        state = record.state
        if going and self._loader is not None:
            state = team.gather(self._loader.state_dict(all_ranks=True))[going[0]]
        self.schema = next((each.schema for each in statuses if each.schema), None)
        size = sum(each.size for each in statuses)
        turns = max(each.turns for each in statuses)
        count = min(team.count, turns, max(1, round(size / self._layout.shard_bytes)))
        tables = self._traded([turns * shard // count for shard in range(count + 1) if count])
        if not (going or record.sizes or any(team.gather(bool(tables)))):
            self.schema = self.schema or next((each.empty for each in statuses if each.empty), None)
            if self.schema is None:
                raise ValueError(f"Nothing was written to {team.folder}. For a shard without rows, pass schema=.")
            if team.rank == 0:
                tables = [self.schema.empty_table()]
        number = len(record.sizes) + sum(team.gather(bool(tables))[: team.rank])
        team.on_first(lambda: self._journal.check_own(record))
        sizes = team.on_all(lambda: self._write_shard(record.name(number), tables))
        record = replace(record, sizes=[*record.sizes, *filter(None, sizes)], state=state, finished=not going)
        if record.sizes and self.schema:
            record = replace(record, schema=base64.b64encode(self.schema.serialize()).decode())
        self._record = team.on_first(lambda: self._journal.commit(record))

    def _traded(self, edges: list[int]) -> list[pa.Table]:
        """Rank n gets all ranks' rows for the turns between edges n and n + 1, in order."""
        peers = self._team.peers
        rank = self._team.rank
        of_ranks: list[list[BatchTables]] = []
        for receiver, (start, stop) in enumerate(pairwise(edges)):
            own = self._turns[start:stop]
            if peers is None:
                of_ranks = [own]
            elif receiver == rank:
                of_ranks = [
                    own if sender == rank else pickle.loads(peers.receive(sender)) for sender in range(peers.count)
                ]
            else:
                peers.send(pickle.dumps(own), receiver)
        self._turns = []
        turns: Iterator[BatchTables] = chain.from_iterable(zip_longest(*of_ranks, fillvalue=[]))
        return [table for turn in turns for table in turn if table.num_rows]

    def _write_shard(self, name: str, tables: list[pa.Table]) -> int:
        """Returns its size, or 0 if this rank has none to write."""
        if not tables:
            return 0
        assert self.schema is not None
        with tempfile.TemporaryDirectory(prefix="arrowpipes-") as scratch:
            with Shards(scratch, self.schema, self._layout._replace(shard_bytes=sys.maxsize)) as shards:
                for table in tables:
                    shards.write(self._fit(table, self.schema))
            tables.clear()
            with open(os.path.join(scratch, shards.names[0]), "rb") as file:
                data = file.read()
        self._journal.store.put(self._journal.path(name), data)
        return len(data)
