"""An error in a worker keeps its type, whatever its constructor takes."""

import gc
import json
import multiprocessing
import subprocess
import traceback
from functools import partial

import pyarrow as pa
import pytest
from stage_helpers import numbers

from arrowpipes import ArrowLoader, ArrowReader


class Refusal(Exception):
    def __init__(self, code, reason):
        super().__init__(f"{code}: {reason}")
        self.code = code


def refuse():
    raise Refusal(7, "no")


def fail():
    raise subprocess.CalledProcessError(3, "convert")


def at_row_25(action, table):
    if 25 in table["x"].to_pylist():
        action()
    return table


@pytest.mark.parametrize(
    ("action", "kind", "field", "value"),
    [
        (partial(json.loads, "[1,"), json.JSONDecodeError, "pos", 3),
        (b"a\xff".decode, UnicodeDecodeError, "start", 1),
        (fail, subprocess.CalledProcessError, "returncode", 3),
        (refuse, Refusal, "code", 7),
    ],
)
def test_an_error_keeps_its_type_and_fields_and_tells_its_rows(action, kind, field, value):
    pipe = ArrowReader(pa.table({"x": range(40)})).arrow_batch(10).arrow_map(partial(at_row_25, action))
    with pytest.raises(kind) as here:
        list(ArrowLoader(pipe))
    with pytest.raises(kind) as there:
        list(ArrowLoader(pipe, num_workers=1))
    assert (str(there.value), getattr(there.value, field)) == (str(here.value), value)
    shown = "".join(traceback.format_exception(there.value))
    assert "in at_row_25" in shown and "rows 20 to 29" in shown


@pytest.mark.parametrize("counted", [True, False])
@pytest.mark.parametrize("error", [ValueError("no good"), json.JSONDecodeError("no good", "text", 3)], ids=repr)
def test_the_workers_end_with_the_error(error, counted):
    def failing(table):
        if 50 in table["id"].to_pylist():
            raise error
        return table

    loader = ArrowLoader(numbers(100).arrow_map(failing, rows=10, keeps_rows=counted).arrow_batch(5), num_workers=2)
    others = set(multiprocessing.active_children())
    gc.disable()
    try:
        with pytest.raises(ValueError, match="no good"):
            list(loader)
        assert set(multiprocessing.active_children()) <= others
    finally:
        gc.enable()
