"""Runs that are stopped, perhaps resized, and stopped again. The golden files hold their states and what follows them.

They were made by the commits that released versions 1 and 2 of the state.
"""

import hashlib
import io
import json
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from epoch_helpers import LOPSIDED, noisy, table, thinned
from PIL import Image

from arrowpipes import ArrowLoader, ArrowReader, NestedEncoder

GOLDEN = Path(__file__).parent / "golden"
ALL, ONCE = "all_exhausted", "all_exhausted_without_replacement"
#: How many batches of what follows a state are compared.
COMPARED = 150


class Leg(NamedTuple):
    """A stretch of a run on one topology."""

    lanes: int
    steps: int
    batch_size: int = 16


class Scenario(NamedTuple):
    chain: str
    legs: tuple[Leg, ...]
    bucket_by: str | None = None
    noisy_batches: bool = False


def widened(rows):
    return rows.append_column("wide", pa.array([[each] * 40 for each in rows["id"].to_pylist()]))


def generated():
    yield from table(700, 50_000).to_pylist()


def pictures():
    def png(number):
        Image.new("L", (24, 24), number % 256).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    return pa.table({"id": range(600), "image": [png(number) for number in range(600)]})


def chain(name, lanes, cache):
    files = ("order-mapped.arrow", "order-small.parquet", "order-large.parquet")
    mapped, small, large = (ArrowReader(GOLDEN / file, lanes=lanes) for file in files)
    shuffled = mapped.arrow_shuffle(100)

    def in_memory(data):
        return ArrowReader(data, lanes=lanes)

    def many():
        """More rows than the default window and than a lap of an endless resize."""
        return in_memory(pa.Table.from_batches(pa.table({"id": np.arange(2_300_000)}).to_batches(100_000)))

    def packed(pipe, **options):
        return pipe.arrow_pack("tokens", 8, **options)

    return {
        "default_buffer": lambda: large.arrow_shuffle(),
        "default_buffer_many": lambda: many().arrow_shuffle(),
        "measured_buffer": lambda: large.arrow_map(widened).arrow_shuffle(buffer_bytes=30_000),
        "decoded_buffer": lambda: (
            in_memory(pictures()).arrow_decode("image").arrow_shuffle(buffer_bytes=30_000).arrow_select("id")
        ),
        "rng": lambda: shuffled.arrow_map(noisy, seed=3),
        "shuffled": lambda: large.arrow_shuffle(100),
        "padded": lambda: shuffled.arrow_pad("tokens", length=5).arrow_shuffle(buffer_bytes=3000),
        "head_of_files": lambda: large.arrow_head(900).arrow_shuffle(100),
        "head_of_shuffle": lambda: shuffled.arrow_head(900),
        "head_uncounted": lambda: shuffled.arrow_filter(LOPSIDED).arrow_head(250),
        "mix_in_turn": lambda: shuffled.arrow_mux(large, stopping_strategy=ONCE),
        "mix_all": lambda: shuffled.arrow_mux(large.arrow_shuffle(50), probabilities=[3, 1], stopping_strategy=ALL),
        "live_mix_first": lambda: shuffled.arrow_filter(LOPSIDED).arrow_mux(
            large, probabilities=[1, 2], stopping_strategy="first_exhausted"
        ),
        "live_mix_all": lambda: packed(shuffled).arrow_mux(packed(large), probabilities=[3, 1], stopping_strategy=ALL),
        "live_mix_once": lambda: small.arrow_map(thinned, keeps_rows=False).arrow_mux(large, stopping_strategy=ONCE),
        "stream": lambda: NestedEncoder(generated).arrow_mux(large, stopping_strategy=ONCE).arrow_shuffle(),
        "python_rows": lambda: (
            NestedEncoder(table(2500).to_pylist())
            .arrow_mux(large, stopping_strategy="first_exhausted")
            .arrow_shuffle(200)
        ),
        "cached": lambda: large.arrow_map(widened).arrow_cache(cache, key="a").arrow_shuffle(buffer_bytes=30_000),
        "cached_filter": lambda: large.arrow_filter(LOPSIDED).arrow_cache(cache).arrow_shuffle(50),
        "reader_filter": lambda: ArrowReader(GOLDEN / files[2], filter=LOPSIDED, lanes=lanes).arrow_shuffle(50),
        "split": lambda: large.arrow_split(0.3, seed=1)[0].arrow_shuffle(100),
        "packed": lambda: packed(shuffled, buffer_size=60).arrow_shuffle(20),
        "thrice": lambda: shuffled.arrow_repeat(3),
        "thrice_packed": lambda: packed(shuffled.arrow_repeat(3), buffer_size=60),
        "endless": lambda: shuffled.arrow_repeat(),
        "endless_many": lambda: many().arrow_shuffle(30_000).arrow_repeat(),
        "endless_mix": lambda: shuffled.arrow_repeat().arrow_mux(large.arrow_repeat(), probabilities=[3, 1]),
        "endless_packed": lambda: packed(shuffled.arrow_repeat().arrow_map(noisy)),
        "endless_filtered": lambda: packed(shuffled.arrow_filter(LOPSIDED).arrow_repeat(), buffer_size=30),
        "endless_live_mix": lambda: (
            packed(shuffled).arrow_repeat().arrow_mux(packed(large.arrow_repeat(), buffer_size=50))
        ),
    }[name]()


STOPPED = (Leg(3, 7),)
RESIZED = (Leg(4, 7), Leg(3, 5))
TWICE_RESIZED = (Leg(2, 5), Leg(5, 6, 10), Leg(3, 4))
ONLY_STOPPED = """default_buffer measured_buffer decoded_buffer padded head_of_files head_of_shuffle head_uncounted
    mix_in_turn live_mix_first live_mix_once python_rows cached cached_filter reader_filter split""".split()  # noqa: SIM905
ALSO_RESIZED = """rng shuffled mix_all live_mix_all stream packed thrice thrice_packed endless endless_mix
    endless_packed endless_filtered endless_live_mix""".split()  # noqa: SIM905
SCENARIOS = {
    **{name: Scenario(name, STOPPED) for name in ONLY_STOPPED + ALSO_RESIZED},
    **{f"{name}, resized": Scenario(name, RESIZED) for name in ALSO_RESIZED},
    **{f"{name}, resized twice": Scenario(name, TWICE_RESIZED) for name in ALSO_RESIZED},
    "default_buffer_many": Scenario("default_buffer_many", (Leg(1, 3, 20_000),)),
    "endless_many, resized": Scenario("endless_many", (Leg(3, 20, 20_000), Leg(2, 9, 20_000))),
    "rng by batch": Scenario("shuffled", STOPPED, noisy_batches=True),
    "rng by batch, resized": Scenario("shuffled", RESIZED, noisy_batches=True),
    "rng by batch, uncounted, resized": Scenario("live_mix_once", RESIZED, noisy_batches=True),
    "bucket_by": Scenario("shuffled", STOPPED, "tokens"),
    "bucket_by, resized": Scenario("shuffled", TWICE_RESIZED, "tokens"),
    "bucket_by, endless, resized": Scenario("endless", RESIZED, "tokens"),
    "bucket_by, uncounted, resized": Scenario("live_mix_once", TWICE_RESIZED, "tokens"),
}

#: Version 2 has estimated sizes, another read plan and another way to resize. The rest is as in version 1.
IN_VERSION_2 = ["measured_buffer", "shuffled", "bucket_by, endless, resized", "rng by batch, uncounted, resized"]
IN_VERSION_2 += [f"{name}, resized twice" for name in ALSO_RESIZED]


def loader_for(scenario, leg, cache):
    pipe = chain(scenario.chain, leg.lanes, cache).arrow_batch(leg.batch_size, bucket_by=scenario.bucket_by)
    return ArrowLoader(pipe.arrow_map(noisy) if scenario.noisy_batches else pipe)


def play(scenario, cache):
    """The batches of all legs, and the state after the last."""
    batches, state = [], None
    for leg in scenario.legs:
        loader = loader_for(scenario, leg, cache)
        if state:
            loader.load_state_dict(state)
        batches += islice(loader, leg.steps)
        state = loader.state_dict()
    return batches, state


def checksum(tables):
    digest = hashlib.sha256()
    for each in tables:
        is_large = len(each) > 1000
        digest.update(each["id"].to_numpy().tobytes() if is_large else json.dumps(each.to_pydict()).encode())
    return digest.hexdigest()[:16]


def what_follows(scenario, state, cache):
    """A checksum of the rest of the epoch."""
    loader = loader_for(scenario, scenario.legs[-1], cache)
    loader.load_state_dict(state)
    return checksum(islice(loader, COMPARED))
