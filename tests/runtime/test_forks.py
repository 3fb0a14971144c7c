"""Forking workers beside a process group."""

import ctypes
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch.distributed as dist
from stage_helpers import numbers
from torch.utils.data import DataLoader

PR_SET_NAME = 15


def thread_names():
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # it may have ended
            yield (thread / "comm").read_bytes().strip()


@pytest.fixture
def gloo_thread_name(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", init_method=(tmp_path / "store").as_uri(), rank=0, world_size=1)
    try:
        dist.barrier()
        found = [name for name in thread_names() if b"runloop" in name]
        yield found[0] if found else pytest.skip("this torch gives gloo's threads no name")
    finally:
        dist.destroy_process_group()


@pytest.mark.skipif(sys.platform != "linux" or sys.version_info >= (3, 12), reason="a fork is safe at any moment")
def test_no_worker_is_forked_while_gloos_thread_runs(gloo_thread_name):
    """The real thread runs for microseconds, so one of the same name stands in."""
    values = np.zeros(2_000_000)

    def work():
        ctypes.CDLL(None).prctl(PR_SET_NAME, gloo_thread_name)
        np.logaddexp(values, 1, out=values)  # which lets go of the GIL

    pipe = numbers(1).arrow_map(lambda table: {"done": [bool(values[-1])]})
    loader = DataLoader(pipe.as_dataset(), batch_size=None, num_workers=1, multiprocessing_context="fork")
    thread = threading.Thread(target=work)
    thread.start()
    while thread.is_alive() and not values[0]:
        time.sleep(0)
    assert [table["done"].to_pylist() for table in loader] == [[True]]
    thread.join()
