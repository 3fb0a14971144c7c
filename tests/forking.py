"""Running a Python program in a fork of a process that has imported torch, which takes seconds each time.

The program imports all else itself, arrowpipes too. A test of what torch imports, or of how Python ends, needs a
new interpreter. So do ranks, which must differ in their hashes and random seeds.
"""

import functools
import gc
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

SECONDS = 280


def python(*arguments, cwd=".", env=None):
    """As `subprocess.run([sys.executable, *arguments], capture_output=True, text=True)`, for a script, -m or -c."""
    arguments, server = list(map(str, arguments)), _server()
    with tempfile.TemporaryDirectory() as folder:
        request = [arguments, os.path.abspath(cwd), dict(os.environ if env is None else env), folder]
        try:
            print(json.dumps(request), file=server.stdin, flush=True)
            code = int(server.stdout.readline())
        except BaseException:  # a late answer must not pass for the next program's
            server.kill()
            _server.cache_clear()
            raise
        printed = [Path(folder, name).read_text("utf-8", "replace") for name in ("stdout", "stderr")]
    return subprocess.CompletedProcess(arguments, code, *printed)


@functools.cache
def _server():
    env = os.environ | {"PYTHONPATH": str(Path(__file__).with_name("startup"))}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, __file__], env=env, text=True, **pipes)


def _serve():
    import torch._dynamo  # noqa: F401, since every optimizer imports it

    gc.freeze()
    for request in sys.stdin:
        child = os.fork()
        if child == 0:
            return _become(*json.loads(request))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


def _become(arguments, cwd, env, folder):
    signal.alarm(SECONDS)
    for number, name in enumerate(["stdin", "stdout", "stderr"]):
        with open(Path(folder, name), "w+") as file:
            os.dup2(file.fileno(), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    sys.path[:1] = [cwd, *filter(None, env.get("PYTHONPATH", "").split(os.pathsep))]
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        return runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    if arguments[0] == "-c":
        sys.argv = ["-c", *arguments[2:]]
        return exec(arguments[1], {"__name__": "__main__"})
    sys.argv, sys.path[0] = arguments, os.path.dirname(os.path.abspath(arguments[0]))
    return runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    _serve()
