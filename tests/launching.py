"""Running many checks in one torchrun launch. A script's checks are the functions named `check_*`."""

import ast
import faulthandler
import gc
import json
import multiprocessing
import os
import signal
import socket
import sys
import threading
import traceback
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist
from filelock import FileLock
from forking import python

HERE = Path(__file__).parent
LOCAL = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "HF_HUB_OFFLINE": "1"}


def checks_in(script):
    functions = [node for node in ast.parse((HERE / script).read_text()).body if isinstance(node, ast.FunctionDef)]
    return [each.name for each in functions if each.name.startswith("check_")]


def launch(ranks, *arguments, cwd=".", **env):
    """Runs a script under torchrun. Each rank is a new interpreter."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--master-addr=127.0.0.1", f"--master-port={port}", f"--nproc-per-node={ranks}"]
    return python("-m", "torch.distributed.run", *options, *arguments, cwd=cwd, env=os.environ | LOCAL | env)


def folder_for(script, tmp_path_factory):
    """One for all of pytest's processes."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / Path(script).stem
    folder.mkdir(exist_ok=True)
    return folder


def torchrun(script, tmp_path_factory, ranks=2, **env):
    """Returns a function that raises unless the named check passed on every rank. pytest's processes share a launch."""
    folder = folder_for(script, tmp_path_factory)
    errors = folder / "stderr.txt"
    with FileLock(f"{folder}.lock"):
        if not errors.exists():
            errors.write_text(launch(ranks, HERE / script, cwd=folder, **env).stderr, "utf-8")
    stderr = errors.read_text("utf-8")

    def passed(check):
        reports = [Path(folder, f"{check}-{rank}.json") for rank in range(ranks)]
        failures = [json.loads(each.read_text()) if each.exists() else stderr[-3000:] for each in reports]
        stacks = [each.read_text() for each in folder.glob("stacks-*.txt")]
        assert failures == [None] * ranks, "\n".join(filter(None, [*failures, *stacks]))

    return passed


def run_checks(namespace):
    """In each rank. After a failure, the ranks may be out of step, so the checks that follow may fail too."""
    gc.freeze()  # so that the exit does not walk all that was imported
    dist.init_process_group("gloo", timeout=timedelta(seconds=60))
    faulthandler.register(signal.SIGURG, os.open(f"stacks-{dist.get_rank()}.txt", os.O_WRONLY | os.O_CREAT))
    for name in [name for name in namespace if name.startswith("check_")]:
        failure = None
        watchdog = threading.Timer(50, _dump_stacks)
        watchdog.start()
        try:
            namespace[name]()
        except BaseException:
            failure = traceback.format_exc()
        watchdog.cancel()
        Path(f"{name}-{dist.get_rank()}.json").write_text(json.dumps(failure))
        dist.barrier()
    dist.destroy_process_group()


def _dump_stacks():
    """Of this rank and its forked workers, since a rank that hangs writes no report. Others ignore the signal."""
    for pid in [os.getpid(), *(child.pid for child in multiprocessing.active_children())]:
        os.kill(pid, signal.SIGURG)


def gathered(value):
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values
