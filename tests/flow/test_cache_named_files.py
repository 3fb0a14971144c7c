"""A cache notices changes to the files that a column names."""

import os
from pathlib import Path

import pyarrow as pa
import pytest
from PIL import Image

from arrowpipes import ArrowReader

PATHS = ["0.bmp", "1.bmp"]
PIPES = {
    "paths": lambda: reader(x=PATHS).arrow_decode("x"),
    "structs": lambda: reader(x=pa.array([{"path": path} for path in PATHS], FILE)).arrow_decode("x"),
    "lists": lambda: reader(x=[[path] for path in PATHS]).arrow_decode("x"),
    "renamed": lambda: reader(y=PATHS).arrow_rename(y="x").arrow_decode("x"),
    "masks": lambda: reader(photo=PATHS[:1] * 2, x=PATHS).arrow_decode("photo", masks="x"),
    "uncounted": lambda: reader(x=[*PATHS, "missing.bmp"]).arrow_decode("x", on_error="skip"),
}
FILE = pa.struct({"bytes": pa.binary(), "path": pa.string()})


def reader(**columns):
    return ArrowReader(pa.table(columns))


def paint(path, level):
    Image.new("L", (1, 1), level).save(path)
    os.utime(path, (level, level))


@pytest.mark.filterwarnings("ignore:.*missing.bmp", "ignore:.*Cannot decode")
@pytest.mark.parametrize("name", PIPES)
def test_a_changed_image_is_decoded_again(tmp_path, monkeypatch, name):
    def levels():
        return [row["x"][0].item() for row in PIPES[name]().arrow_cache("cache").arrow_to_tensor()]

    monkeypatch.chdir(tmp_path)
    paint(PATHS[0], 1)
    paint(PATHS[1], 2)
    assert levels() == [1, 2]
    kept = set(Path("cache").rglob("*"))
    assert levels() == [1, 2] and set(Path("cache").rglob("*")) == kept
    paint(PATHS[1], 3)
    assert levels() == [1, 3]
