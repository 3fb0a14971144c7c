"""The example that edits a run under torchrun."""

import os

from forking import python
from launching import LOCAL
from pages import ROOT


def test_no_token_comes_twice_and_none_is_missed():
    done = python(ROOT / "examples/edit_a_run.py", "--ranks", 2, 1, env=os.environ | LOCAL)
    assert done.returncode == 0, done.stdout + done.stderr[-3000:]
    for line in "20 steps of length 32 on 2 ranks", "Files removed: 1.", "0 came twice, and 0 were missed":
        assert line in done.stdout
