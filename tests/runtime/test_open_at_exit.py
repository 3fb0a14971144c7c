"""A pass that is still open when Python ends."""

import subprocess
import sys

PROGRAM = """
import sys, threading, time
import pyarrow as pa
from arrowpipes import ArrowLoader, ArrowReader

pipe = ArrowReader(pa.table({"id": range(10_000)})).arrow_shuffle(100).arrow_batch(5).arrow_to_tensor()
passes = [iter(pipe), iter(ArrowLoader(pipe))]
print([len(next(each)["id"]) for each in passes])
# Python clears the names of modules that are still in use, and this one's last.
modules = list(sys.modules.values())
threading.Thread(target=lambda: time.sleep(1000), daemon=True).start()
"""


def test_it_ends_without_a_word():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "[5, 5]\n", "")
