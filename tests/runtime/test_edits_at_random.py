"""Random steps, edits and resizes, against a model that is only sets of rows and of tokens."""

import os
import random
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from edit_helpers import BOS, EOS, PLACES, Run, ids_of, tokens_in, tokens_of, write_shard

from arrowpipes import ArrowMultiplexer
from arrowpipes._plan import constants

#: Set this for a longer search.
SEEDS = range(*map(int, os.environ.get("ARROWPIPES_EDIT_SEEDS", "12").split(":")))
SOURCES, FILES, APART = 3, 4, 200
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    """For each source, its files' rows by path."""
    folder, rng = tmp_path_factory.mktemp("shards"), random.Random(0)
    sources = [{} for _ in range(SOURCES)]
    for number in range(SOURCES * FILES):
        ids = range(APART * (number + 1), APART * (number + 1) + rng.randint(20, 70))
        name = f"{number}.arrow" if number // FILES == 1 else f"{number}.parquet"
        sources[number // FILES][write_shard(folder / name, ids, rng.choice([7, 16, 100]))] = ids
    return sources


class Scenario:
    """What is fixed for a run, and what an edit may change."""

    def __init__(self, rng, shards, plans, buffers):
        self.rng, self.shards, self.buffers = rng, shards, buffers
        self.endless, self.packs = rng.random() < 0.5, rng.choice([None, None, "each", "the mix"])
        self.times = None if self.endless else rng.choice([1, 1, 2])
        self.filter = rng.choice([None, None, "reader", "stage"])
        if self.filter == "stage" and self.packs == "the mix":
            self.filter = "reader"
        self.shuffles = rng.choice(["never", "before", "before", "after", "fully", "the mix"])
        if self.shuffles == "the mix" and (self.packs == "each" or self.filter == "stage"):
            self.shuffles = "before"
        self.maps, self.repeats_last = rng.random() < 0.3, rng.random() < 0.25 and self.shuffles != "after"
        self.function, self.maps_packed = unchanged, False
        self.plans = plans
        if plans:
            self.filter = self.filter and "reader"
            self.shuffles = rng.choice(["never", "before", "before", "after"])
            self.repeats_last &= self.shuffles != "after"
            self.packs = "each" if plans == "pack" else None
        self.files = {}
        self.edit()

    def edit(self):
        rng = self.rng
        for source in rng.sample(range(SOURCES), rng.randint(1, 2)):
            if source in self.files and len(self.files) > 1 and rng.random() < 0.3:
                del self.files[source]
            else:
                self.files[source] = rng.sample(list(self.shards[source]), rng.randint(1, FILES))
        self.files = dict(rng.sample(list(self.files.items()), len(self.files)))
        self.shares = rng.choice([None, [rng.randint(1, 4) for _ in self.files]])
        self.buffer, self.length, self.documents = (
            rng.choice(self.buffers),
            rng.choice([8, 19, 64]),
            rng.choice([9, 30]),
        )
        self.total = rng.choice([70, 150, 400]) if self.plans else None
        self.strategy = "concat" if self.filter == "stage" else rng.choice(["concat", "best_fit"])

    def rows(self, source):
        """The model's view of a source."""
        found = [row for path in self.files[source] for row in self.shards[source][path]]
        return [row for row in found if not self.filter or row % 3]

    def packed(self, pipe):
        options = {"strategy": self.strategy, "buffer_size": self.documents, "counted": self.plans == "pack"}
        pipe = pipe.arrow_pack("tokens", self.length, bos=BOS, eos=EOS, **options)
        return pipe.arrow_map(self.function, rows=13) if self.maps_packed else pipe

    def repeated(self, pipe):
        return pipe if self.times == 1 else pipe.arrow_repeat(self.times)

    def source(self, read, paths):
        kept = pc.field("id") != pc.field("id") / 3 * 3
        pipe = read(paths, filter=kept if self.filter == "reader" else None)
        if self.shuffles in ("before", "fully"):
            pipe = pipe.arrow_shuffle(self.buffer) if self.shuffles == "before" else pipe.arrow_shuffle(full=True)
        pipe = pipe if self.repeats_last else self.repeated(pipe)
        pipe = pipe.arrow_shuffle(self.buffer) if self.shuffles == "after" else pipe
        pipe = pipe.arrow_filter(kept) if self.filter == "stage" else pipe
        pipe = pipe.arrow_map(self.function, rows=11) if self.maps and self.plans != "budget" else pipe
        pipe = self.packed(pipe) if self.packs == "each" else pipe
        return self.repeated(pipe) if self.repeats_last else pipe

    def under_budget(self, pipe):
        return pipe.arrow_batch(max_total=self.total, bucket_by="tokens")

    def pipe(self, read, batch_size):
        pipes = [self.source(read, paths) for paths in self.files.values()]
        if self.plans == "budget":
            pipes = list(map(self.under_budget, pipes))
        elif self.plans == "batches":
            pipes = [pipe.arrow_batch(batch_size + number) for number, pipe in enumerate(pipes)]
        pipe = ArrowMultiplexer(
            *pipes, probabilities=self.shares, stopping_strategy="all_exhausted_without_replacement"
        )
        if self.plans in ("budget", "batches"):
            return pipes[0] if len(pipes) == 1 else pipe
        pipe = pipe.arrow_shuffle(self.buffer) if self.shuffles == "the mix" else pipe
        return (self.packed(pipe) if self.packs == "the mix" else pipe).arrow_batch(batch_size)


class SequenceScenario(Scenario):
    """Its readers are followed by offsets, a join and a crop. Batches under a budget share a key instead."""

    FACTS = pa.table({"id": range(3000), "kind": [n % 4 for n in range(3000)], "run": [[n, n, n] for n in range(3000)]})

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.packs = None

    def source(self, read, paths):
        def with_stages(*arguments, **options):
            first = 0 if self.filter == "stage" else self.length % 3  # no stage under a filter may change
            pipe = read(*arguments, **options).arrow_window(offsets={"tokens": range(first, 3)}, gaps="split")
            return pipe.arrow_join(self.FACTS, "id").arrow_crop("run", 2)

        return super().source(with_stages, paths)

    def under_budget(self, pipe):
        return pipe.arrow_batch(self.total // 30, by="kind")


class FunctionScenario(Scenario):
    """A function that hands no column on follows its filters or its packers."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.function, self.maps, self.maps_packed = copied, True, True
        if self.shuffles == "the mix":
            self.shuffles = "before"
        if self.packs != "the mix" and self.rng.random() < 0.7:
            self.filter, self.strategy = "stage", "concat"


def copied(table):
    return table.take(list(range(len(table))))


def unchanged(table):
    return table


def delivered(scenario, batches):
    """Tokens or rows, as the row that each belongs to and the item itself."""
    if scenario.packs:
        return Counter({(token // PLACES, token): n for token, n in tokens_in(batches).items() if token > 0})
    return Counter((row, row) for row in ids_of(batches))


def items(scenario, rows):
    return [(row, item) for row in rows for item in (tokens_of(row) if scenario.packs else [row])]


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_comes_twice_and_nothing_is_missed(shards, seed):
    check_random_run(shards, seed, None)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_same_holds_for_counted_packing_budgets_and_mixes_of_batches(shards, seed):
    check_random_run(shards, seed, ["pack", "budget", "batches"][seed % 3])


@pytest.mark.parametrize("seed", range(2 * SEEDS.start, 2 * SEEDS.stop))
def test_the_same_holds_for_the_default_shuffle_over_many_windows(shards, monkeypatch, seed):
    monkeypatch.setattr(constants, "SHUFFLE_WINDOW", constants.Budget(1 << 10, 1, 9))
    check_random_run(shards, 1000 + seed, [None, None, None, "pack", "budget", "batches"][seed % 6], buffers=[None])


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_the_same_holds_for_offsets_joins_crops_and_batches_of_one_key(shards, seed):
    plans = "budget" if seed % 2 else None
    batches = check_random_run(shards, 2000 + seed, plans, (None, 33), SequenceScenario)
    for batch in batches:
        assert batch["run"].to_pylist() == [[row, row] for row in ids_of([batch])]
        assert not plans or len({row % 4 for row in ids_of([batch])}) == 1


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_the_same_holds_for_plain_resizes_within_the_windows_of_a_function(shards, seed):
    check_random_run(shards, 3000 + seed, None, kind=FunctionScenario, edits=0.3)


def check_random_run(shards, seed, plans, buffers=(5, 33, 500), kind=Scenario, edits=0.7):
    rng = random.Random(seed)
    scenario, run = kind(rng, shards, plans, buffers), Run()
    # A file that is there from the start to the end has a part in every pass.
    always = None
    for leg in range(rng.randint(2, 5)):
        is_edit = rng.random() < edits or plans == "batches"  # the sizes of a mix's batches are part of its chain
        if leg and is_edit:
            scenario.edit()
        present = {row for source in scenario.files for row in scenario.rows(source)}
        always = present if always is None else always & present
        size, most = rng.choice([2, 3, 7]), 25 if scenario.endless else 3
        options = {"ranks": rng.choice([1, 2]), "lanes": rng.choice([1, 2]), "uneven": "ignore"}
        batches = run.go(lambda read, n=size: scenario.pipe(read, n), rng.randint(0, most), changed=is_edit, **options)
        assert {row for row, _ in delivered(scenario, batches)} <= present
        if run.state["epoch"]:
            break
        consumed = [each.rows for each in run.consumed()]
        if not scenario.packs and not scenario.filter:
            seen = Counter(ids_of(run.batches))
            assert consumed == [sum(seen[row] for row in scenario.rows(source)) for source in scenario.files]

    if not run.state["epoch"]:
        finish(scenario, run, rng)
    counts = delivered(scenario, run.batches)
    for source in scenario.files:
        passes = {counts[item] for item in items(scenario, set(scenario.rows(source)) & always)}
        assert len(passes) <= 1 and (scenario.endless or passes <= {scenario.times})
        for path in scenario.files[source]:
            own = {counts[item] for item in items(scenario, set(shards[source][path]) & present)}
            assert len(own) == 1 and 1 <= min(own) <= (scenario.times or 1000)
    if scenario.times == 1:
        assert max(counts.values()) == 1
        marks, ever = tokens_in(run.batches) if scenario.packs else Counter(), {row for row, _ in counts}
        assert marks[BOS] == marks[EOS] or ever - present
    return run.batches


def finish(scenario, run, rng):
    """An endless run is given an end, some passes on, so that every pass can be checked to be whole."""
    if scenario.endless:
        scenario.times = max(delivered(scenario, run.batches).values(), default=0) + 4
    run.go(lambda read: scenario.pipe(read, 50), ranks=rng.choice([1, 2]), uneven="ignore")
