"""Folders that release 0.1.0 read otherwise. Run under that release, this file made golden/file-rules."""

import json
import shutil
import tempfile
from pathlib import Path

import pyarrow as pa

from arrowpipes import ArrowLoader, ArrowReader

GOLDEN = Path(__file__).parent / "golden" / "file-rules"
CARD = "---\nconfigs:\n- config_name: default\n  data_files: fit/*\n---\n"
SAVED = '{"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}'
# The files, as copies of the golden ones or as text; the source within their folder; and the reader's options.
CHANGED = {
    "split folders": ({"train_data/a.parquet": "a.parquet", "test_data/a.parquet": "b.parquet"}, "", {}),
    "two split words": (
        {"train_val_train.parquet": "a.parquet", "train_val_val.parquet": "b.parquet"},
        "",
        {"split": "train"},
    ),
    "readme": ({"README.md": CARD, "fit/a.parquet": "a.parquet", "later/a.parquet": "b.parquet"}, "", {}),
    "table below": ({"t/_delta_log/0.json": "{}", "t/k=1/a.parquet": "a.parquet"}, "", {}),
    "table above": ({"t/_delta_log/0.json": "{}", "t/k=1/a.parquet": "a.parquet"}, "t/k=1", {}),
    "hudi": ({".hoodie/a.commit": "{}", "a.parquet": "a.parquet"}, "", {}),
    "cache": ({"d/state.json": SAVED, "d/data-00000-of-00001.arrow": "a.arrow", "d/mapped.arrow": "a.arrow"}, "", {}),
    "two uploads": ({"a-00000-of-00001.parquet": "a.parquet", "a-00000-of-00002.parquet": "b.parquet"}, "", {}),
    "leftover": ({"a.parquet": "a.parquet", "a.parquet.old": "b.parquet"}, "", {}),
    "unrelated": ({"a.parquet": "a.parquet", "stats.parquet": "stats.parquet"}, "", {"columns": ["x"]}),
    "brackets": ({"[raw]/a.parquet": "a.parquet", "r/a.parquet": "b.parquet"}, "[raw]/*", {}),
}
UNCHANGED = {
    "named range": ({"a.parquet": "range.parquet", "b.parquet": "range.parquet"}, "", {}),
    "range and stored index": ({"a.parquet": "range.parquet", "b.parquet": "index.parquet"}, "", {}),
    "empty shard": ({"a.arrow": "a.arrow", "b.arrow": "empty.arrow"}, "", {}),
    "readme that agrees": ({"README.md": CARD, "fit/10.parquet": "a.parquet", "fit/9.parquet": "b.parquet"}, "", {}),
}


def lay_out(files, folder):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if content.endswith((".parquet", ".arrow")):
            shutil.copy(GOLDEN / content, path)
        else:
            path.write_text(content)


def loader(**arguments):
    return ArrowLoader(ArrowReader(**arguments).arrow_shuffle(buffer_bytes=128), batch_size=5)


def values(batches):
    return [value for batch in batches for value in batch["x"].to_pylist()]


def _write_files():
    import pandas as pd
    import pyarrow.parquet as pq

    GOLDEN.mkdir()
    for name, table in {"a": {"x": range(40)}, "b": {"x": range(40, 60)}, "stats": {"mean": [0.5]}}.items():
        pq.write_table(pa.table(table), GOLDEN / f"{name}.parquet", row_group_size=20)
    for name, table in {"a": pa.table({"x": range(60)}), "empty": pa.table({"x": pa.array([], pa.float64())})}.items():
        with pa.ipc.new_file(GOLDEN / f"{name}.arrow", table.schema) as writer:
            writer.write_table(table, max_chunksize=10)
    pd.DataFrame({"x": range(30)}).rename_axis("id").to_parquet(GOLDEN / "range.parquet")
    pd.DataFrame({"x": [70, 71, 72]}, index=pd.Index([5, 1, 2], name="id")).to_parquet(GOLDEN / "index.parquet")


if __name__ == "__main__":
    _write_files()
    saved = {}
    for name, (files, source, options) in {**CHANGED, **UNCHANGED}.items():
        with tempfile.TemporaryDirectory() as folder:
            lay_out(files, folder)
            running = loader(source=Path(folder, source), **options)
            batches = iter(running)
            next(batches)
            saved[name] = {"state": running.state_dict(), "after": values(batches)}
    (GOLDEN / "states-v1.json").write_text(
        "{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in saved.items()) + "\n}\n"
    )
