"""Settings and fixtures for every test."""

import gc
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

# No client may look for credentials on a metadata service.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# TRL's trainers report to the Hub as they are built.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# Test processes share the cores, so torch's idle threads must not spin.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
STARTUP = str(Path(__file__).with_name("startup"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), STARTUP]))

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # so that no collection in a test, or in its forked workers, walks all that was imported


@pytest.fixture(scope="session", autouse=True)
def _temporary_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ARROWPIPES_CACHE", str(tmp_path_factory.mktemp("arrowpipes-cache")))
        yield


@pytest.fixture(autouse=True)
def _no_workers_left():
    """A traceback may hold a loader's iterator. Collected in a later test, it would wait 5 s for each worker."""
    yield
    if multiprocessing.active_children():
        for each in gc.get_objects():
            if type(each).__name__ == "_MultiProcessingDataLoaderIter" and hasattr(each, "_shutdown"):
                each._shutdown_workers()


@pytest.fixture
def core():
    """The native core. `make test` sets ARROWPIPES_NATIVE=1, under which nothing can be imported without it."""
    from arrowpipes._util import native

    return native.core or pytest.skip("the native core is not built, or is turned off")


@pytest.fixture(params=["native", "plain"])
def both_ways(request, monkeypatch):
    """Runs a test with the native core and without. Its value says whether the core is in use."""
    if request.param == "native":
        request.getfixturevalue("core")
    else:
        monkeypatch.setattr("arrowpipes._util.native.core", None)
    return request.param == "native"


@pytest.fixture(scope="session")
def torchdata_09():
    """A folder to put on a child's PYTHONPATH. It holds torchdata 0.9.0, the last release with DataLoader2."""
    if sys.version_info >= (3, 13):
        pytest.skip("torchdata 0.9.0 has no wheel for this Python")
    folder = Path(sys.prefix, "torchdata-0.9.0")
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            # An interrupted install must not pass for a whole one.
            with tempfile.TemporaryDirectory(dir=sys.prefix) as scratch:
                target = Path(scratch, "target")
                pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", target]
                subprocess.run([*pip, "torchdata==0.9.0"], check=True)
                target.rename(folder)
    return folder


@pytest.fixture(scope="session")
def shared():
    """The folder beside the checkout that holds the Apache test files."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip(f"{folder}, which holds the Apache test files, is absent")
    return folder
