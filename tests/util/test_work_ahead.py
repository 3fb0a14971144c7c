"""The queue of work ahead, alone and behind the stages after a batcher."""

import io
import threading
import time
import weakref
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from stage_helpers import numbers

from arrowpipes import ArrowReader
from arrowpipes._util.threads import Pool
from arrowpipes._util.work_ahead import Job, Limits, work_ahead


@pytest.fixture
def pool():
    pool = Pool(2)
    yield pool
    pool.close()
    pool.join()


def asked_ahead(pool, limits, work=int, **options):
    """At each result, how many later jobs had been asked for."""
    asked = []

    def jobs():
        for number in range(12):
            asked.append(number)
            yield Job(work, **options)

    return [len(asked) - taken for taken, _ in enumerate(work_ahead(jobs(), pool, limits), 1)]


def test_results_keep_their_order_when_later_jobs_end_first(pool):
    second_done = threading.Event()
    jobs = [Job(lambda: second_done.wait(30) and "first"), Job(lambda: second_done.set() or "second")]
    assert list(work_ahead(jobs, pool, Limits())) == ["first", "second"]


def test_each_limit_bounds_the_jobs_ahead(pool):
    assert max(asked_ahead(pool, Limits(jobs=3))) == 3
    assert max(asked_ahead(pool, Limits(size=40), size=10)) == 4
    assert max(asked_ahead(pool, Limits(size=40), size=1000)) == 1
    assert max(asked_ahead(pool, Limits(seconds=0.001), partial(time.sleep, 0.002))) == pool.size
    assert max(asked_ahead(pool, Limits(seconds=1000))) == 10
    assert max(asked_ahead(pool, Limits(), alone=True)) == 0
    assert max(asked_ahead(Pool(0), Limits())) == 0


def test_an_error_in_making_a_job_comes_after_the_earlier_results(pool):
    def jobs():
        yield from (Job(partial(int, number)) for number in range(3))
        raise OSError("the fourth")

    results = work_ahead(jobs(), pool, Limits())
    assert [next(results) for _ in range(3)] == [0, 1, 2]
    with pytest.raises(OSError, match="the fourth"):
        next(results)


def test_the_queue_keeps_no_result_that_it_has_given(pool):
    results = work_ahead((Job(partial(np.zeros, 3)) for _ in range(3)), pool, Limits())
    given = weakref.ref(next(results))
    assert given() is None


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize(("seconds", "width", "most"), [(0.06, 1, 4), (0, 4 << 20, 4)], ids=["slow", "large"])
def test_a_function_after_the_batcher_runs_only_a_little_ahead(seconds, width, most, mixed):
    calls = []

    def function(table):
        calls.append(time.sleep(seconds))
        return {"x": np.zeros((len(table), width), np.uint8)}

    pipe = numbers(2000).arrow_batch(2).arrow_map(function)
    batches = iter((pipe.arrow_mux(pipe) if mixed else pipe).arrow_to_tensor())
    next(batches)
    calls.clear()
    for taken in range(1, 10):
        next(batches)
        assert len(calls) - taken < most


def test_small_files_that_decode_to_large_images_are_decoded_a_few_at_a_time():
    decoded = []
    Image.new("RGB", (8, 8)).save(file := io.BytesIO(), "PNG")
    pipe = ArrowReader(pa.table({"image": [file.getvalue()] * 600})).arrow_batch(2)
    pipe = pipe.arrow_decode("image", size=(1024, 1024), mode="RGB", transform=lambda a, rng: decoded.append(1) or a)
    batches = iter(pipe.arrow_to_tensor())
    next(batches)
    decoded.clear()
    for taken in range(2, 36, 2):
        next(batches)
        assert len(decoded) - taken < 11
