"""A stage that changes the number of rows, written as CONTRIBUTING.md says, survives resizes and edits.

CONTRIBUTING.md names it as a model.
"""

from collections import Counter
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from edit_helpers import Run, tokens_of, write_shard

from arrowpipes import ArrowPipe
from arrowpipes._flow.steps.base import TracedStep
from arrowpipes._plan.used import used_by_kept


class Explode(TracedStep):
    """Gives a row for each item of a list column."""

    cuts = True

    def __init__(self, column):
        self.column = column
        self.label = f"arrow_explode({column!r})"

    def schema(self, schema):
        field = schema.field(self.column)
        return schema.set(schema.get_field_index(self.column), field.with_type(field.type.value_type))

    def window(self, row_bytes):
        return 40

    def traced(self, rows, key, run):
        lists = rows.table()[self.column].combine_chunks()
        parents = pc.list_parent_indices(lists).to_numpy()
        made = rows.take(parents).with_columns(self.schema(rows.schema), {self.column: lists.flatten()})
        return made, partial(used_by_kept, parents)

    def cut(self, rows, bounds):
        """What is left of the rows whose first items had gone when the run stopped."""
        lists = rows.table()[self.column]
        parts = [items[start:stop] for items, (start, stop) in zip(lists.to_pylist(), bounds)]
        return rows.with_columns(rows.schema, {self.column: pa.array(parts, lists.type)})


def explode(pipe):
    return ArrowPipe(pipe._program.then(Explode("tokens")), pipe)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exploded")
    return [write_shard(folder / f"{n}.parquet", range(1 + 100 * n, 101 + 100 * n)) for n in range(3)]


CHAINS = {
    "alone": explode,
    "between filters": lambda pipe: explode(pipe.arrow_filter(pc.field("id") > 0)).arrow_filter(pc.field("tokens") > 0),
    "before a function": lambda pipe: explode(pipe).arrow_map(lambda table: table),
    "repeated": lambda pipe: explode(pipe).arrow_repeat(1),
    "on batches": lambda pipe: explode(pipe.arrow_batch(3)),
}


@pytest.mark.parametrize("name", CHAINS)
def test_each_item_comes_once_through_resizes_and_edits(files, name):
    def over(paths):
        return lambda read: CHAINS[name](read(paths).arrow_shuffle(50)).arrow_batch(8)

    run = Run()
    for ranks, steps in (2, 3), (5, 1), (3, 2):
        run.go(over(files[:2]), steps, ranks=ranks, changed=False)
    run.go(over(files), 4, ranks=2)
    run.go(over(files), 1, ranks=3, changed=False)
    run.go(over(files[::-1]), ranks=4, uneven="ignore")
    found = Counter(token for batch in run.batches for token in batch["tokens"].to_pylist())
    assert found == Counter(token for row in range(1, 301) for token in tokens_of(row))
