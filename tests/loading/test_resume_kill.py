"""Training under torchrun survives SIGKILL."""

import json
import os

import numpy as np
import pyarrow.parquet as pq
import torch
from forking import python
from launching import HERE, LOCAL, launch


def test_a_killed_run_ends_with_the_same_weights_and_sees_every_row_on_three_ranks(tmp_path):
    done = python(HERE.parent / "examples" / "resume.py", tmp_path, env=os.environ | LOCAL)
    assert done.returncode == 0 and done.stdout.count(": True") == 2, done.stdout + done.stderr

    def weights(run):
        model = torch.load(tmp_path / run / "checkpoint.pt", weights_only=True)["model"]
        return b"".join(tensor.numpy().tobytes() for tensor in model.values())

    def logs(run):
        return [list(map(json.loads, log.read_text().splitlines())) for log in sorted((tmp_path / run).glob("*.jsonl"))]

    assert weights("restarted") == weights("unbroken") != weights("killed")
    assert max(map(len, logs("killed"))) == 23 and logs("restarted") == [log[20:] for log in logs("unbroken")]
    assert [len(log) for log in logs("resized")] == [8] * 3

    def rows(run):
        return sorted(row for log in logs(run) for step in log for row in step["ids"])

    assert rows("resized") == rows("restarted") == sorted(set(rows("restarted")))


def test_the_language_models_pipeline_gives_every_paragraph_once_a_pass_through_kills_and_resizes(tmp_path):
    from ranks_language_model import loader_for, paragraphs_ended, write_sources

    write_sources(tmp_path)
    for ranks, workers, steps in [(1, 2, 27), (3, 0, 12)]:
        done = launch(ranks, HERE / "ranks_language_model.py", tmp_path, workers, steps)
        assert "SIGKILL" in done.stderr, done.stderr
    lines = [line for log in tmp_path.glob("ended-*.jsonl") for line in log.read_text().splitlines()]
    assert len(lines) == 4
    ended = [each for line in lines for each in json.loads(line)]

    # One lane evens out what the others have drifted apart. The prose is short, and goes round several times.
    prose = pq.read_metadata(tmp_path / "prose.parquet").num_rows
    batches, found = iter(loader_for(tmp_path, 32)), np.array(ended)
    while (found < prose).sum() < 4 * prose:
        found = np.append(found, paragraphs_ended(next(batches)))
    assert set(np.bincount(found[found < prose][: 4 * prose], minlength=prose)) == {4}
    assert np.bincount(found[found >= prose]).max() == 1
