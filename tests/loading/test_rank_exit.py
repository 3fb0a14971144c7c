"""A thread of gloo's that is still there when Python ends can abort a job that has done all its work."""

import os
import subprocess
import sys

import pytest
from launching import LOCAL

JOB = """
import atexit, os, sys, time
from pathlib import Path

def gloo_threads():
    names = (Path(f"/proc/self/task/{thread}/comm").read_text() for thread in os.listdir("/proc/self/task"))
    return sum("gloo" in name for name in names)

@atexit.register  # before the import, so it runs after what arrowpipes does at exit
def report():
    time.sleep(0.1)  # a joined thread stays in /proc for a moment
    print(gloo_threads())

import torch.distributed as dist
from arrowpipes._loading import ranks

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
report()
assert ranks.peers_of(None, "loader").gather("state") == ["state"]
report()
if sys.argv[1] == "destroyed":
    dist.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="threads are counted in /proc")
@pytest.mark.parametrize("ending", ["destroyed", "left open"])
def test_our_group_has_no_thread_left_at_exit(ending):
    done = subprocess.run([sys.executable, "-c", JOB, ending], env={**os.environ, **LOCAL}, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    of_the_job, with_ours, at_exit = map(int, done.stdout.split())
    if not of_the_job:
        pytest.skip("this torch gives gloo's threads no name")
    assert with_ours > of_the_job
    assert at_exit == (0 if ending == "destroyed" else of_the_job)
