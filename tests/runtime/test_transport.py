"""Recycled memory, and tensors crossing from real workers."""

import contextlib
import gc
import io
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from torch.multiprocessing.reductions import reduce_tensor
from torch.utils.data import DataLoader, IterDataPipe, get_worker_info

from arrowpipes._runtime.transport import arena
from arrowpipes._runtime.transport import borrower as transport_borrower
from arrowpipes._runtime.transport import lender as transport_lender
from arrowpipes._runtime.transport import tensors as transport
from arrowpipes._util import budgets

linux = pytest.mark.skipif(sys.platform != "linux", reason="shared arenas need Linux")
MB = 1 << 20


class Numbered(IterDataPipe):
    """Batch n has n + c throughout column c. Each column is cut from slabs of `per_slab` batches."""

    def __init__(self, batches, columns=2, width=1024, per_slab=2):
        self.batches, self.columns, self.width, self.per_slab = batches, columns, width, per_slab
        self.shards, self.shard = 1, 0

    def apply_sharding(self, shards, shard, sharding_group=None):
        self.shards, self.shard = shards, shard

    def __iter__(self):
        allocate = transport.allocator(multiprocessing.parent_process() is not None)
        numbers = range(self.shard, self.batches, self.shards)
        for start in range(0, len(numbers), self.per_slab):
            slabs = [allocate(4 * self.width * self.per_slab).view(np.int32) for _ in range(self.columns)]
            for place, number in enumerate(numbers[start : start + self.per_slab]):
                rows = [slab.reshape(self.per_slab, -1)[place] for slab in slabs]
                for column, row in enumerate(rows):
                    row[:] = number + column
                yield {column: torch.from_numpy(row) for column, row in enumerate(rows)}


class Calling(IterDataPipe):
    """Yields what `function(allocate)` yields."""

    def __init__(self, function):
        self.function = function

    def __iter__(self):
        yield from self.function(transport.allocator(get_worker_info() is not None))


def load(pipe, workers=2, **options):
    if sys.platform == "linux":
        options.setdefault("multiprocessing_context", "fork")
    return DataLoader(pipe, batch_size=None, num_workers=workers, timeout=120, **options)


def drain(loader):
    batches = iter(loader)
    try:
        return list(batches)
    finally:
        batches._shutdown_workers()  # After an error, torch leaves that to the garbage collector, which is slow at it.


def from_worker(function):
    return drain(load(Calling(function), 1, collate_fn=lambda item: item))


def number_of(batch):
    number = int(batch[0][0])
    assert type(batch) is dict
    for column, tensor in batch.items():
        assert type(tensor) is torch.Tensor
        assert (tensor.numpy() == number + column).all()
    return number


def mapping_of(tensor):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, stop = (int(bound, 16) for bound in line.split()[0].split("-"))
        if start <= tensor.data_ptr() < stop:
            return line
    raise AssertionError("the tensor is not mapped")


def in_arena(tensor):
    return "memfd:arrowpipes" in mapping_of(tensor)


def arena_maps():
    return Path("/proc/self/maps").read_text().count("memfd:arrowpipes")


def resident_here():
    return sum(part.rss for part in psutil.Process().memory_maps() if "memfd:arrowpipes" in part.path)


def held_by(pid):
    """Bytes of memory in a worker's arena."""
    files = [path for path in Path(f"/proc/{pid}/fd").iterdir() if "memfd:arrowpipes" in os.path.realpath(path)]
    assert files
    return sum(path.stat().st_blocks * 512 for path in files)


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def run_script(text, *paths):
    """Run `text` in a fresh interpreter that has this module's names, and require silence."""
    search = os.pathsep.join(map(str, [*paths, *Path(__file__).parents[:3]]))
    command = [sys.executable, "-c", f"from test_transport import *\n{text}"]
    done = subprocess.run(
        command, env={**os.environ, "PYTHONPATH": search}, capture_output=True, text=True, timeout=200
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.fixture
def no_arenas():
    """Let go of earlier tests' batches."""
    gc.collect()
    eventually(lambda: not arena_maps())


@pytest.mark.parametrize("nbytes", [0, 1, 63, 4096, 4097, np.int64(100_000), 19 * MB + 1])
def test_private_arrays_are_aligned_and_writable(nbytes):
    array = transport.allocator(False)(nbytes)
    assert (array.shape, array.dtype, array.flags.writeable) == ((nbytes,), np.uint8, True)
    assert array.ctypes.data % 64 == 0
    assert ForkingPickler._extra_reducers[torch.Tensor] is reduce_tensor


def test_a_negative_size_is_refused():
    with pytest.raises(ValueError, match="-1 bytes"):
        transport.allocator(False)(-1)


def test_blocks_fit_with_little_waste():
    page = arena.block_size(0)
    for nbytes in [*range(0, 70_000, 511), *(2**power + step for power in range(12, 40) for step in (-1, 0, 1))]:
        size = arena.block_size(nbytes)
        assert size % page == 0 and nbytes <= size <= max(nbytes + page, nbytes * 1.25)


def test_memory_is_recycled_when_the_last_view_dies():
    pool = arena.Arena()
    array = pool.allocate(MB)
    address = array.ctypes.data
    view = torch.from_numpy(array.view(np.int32).reshape(4, -1)[1:])[0, 0]
    del array
    other = pool.allocate(MB)
    assert other.ctypes.data != address and pool.idle_bytes == 0
    del view
    pool.sweep()
    assert pool.idle_bytes == MB
    assert pool.allocate(MB - 100).ctypes.data == address


def test_idle_memory_is_bounded_but_large_blocks_are_recycled(monkeypatch):
    monkeypatch.setattr(budgets, "STAGE", 4 * MB)
    pool = arena.Arena()
    arrays = [pool.allocate(MB) for _ in range(20)]
    del arrays
    pool.sweep()
    assert pool.idle_bytes == 4 * MB
    pool.allocate(16 * MB)
    pool.sweep()
    assert pool.idle_bytes == 17 * MB


def scribble(allocate):
    def work(value):
        kept = []
        for step in range(300):
            kept.append(allocate(1000 * (step % 9 + 1)))
            kept[-1][:] = value
            if step % 3 and not (kept.pop(0) == value).all():
                return False
        return all((array == value).all() and array.ctypes.data % 64 == 0 for array in kept)

    with ThreadPoolExecutor(4) as threads:
        yield from threads.map(work, range(4))


@linux
def test_threads_never_get_the_same_memory():
    assert list(Calling(scribble)) == from_worker(scribble) == [True] * 4


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_kept_views_survive_later_epochs_and_the_workers(method):
    loader = load(Numbered(60), 2 if method == "fork" else 1, multiprocessing_context=method, persistent_workers=True)
    kept = []
    for _ in range(3):
        for number, batch in enumerate(loader):
            assert number_of(batch) == number
            if number % 7 == 0:
                kept += [(number, batch[0][5]), (number + 1, batch[1].numpy()[3:])]
            elif number % 7 == 1:
                batch[0].fill_(-1)
    assert sys.platform != "linux" or in_arena(kept[0][1])
    del loader, batch
    eventually(lambda: not transport_borrower._of_living_workers)
    assert len(kept) == 54
    assert all((view == number).all() for number, view in kept)
    assert ForkingPickler._extra_reducers[torch.Tensor] is reduce_tensor


def assorted(tensor):
    cube = tensor.view(4, 16, 32)
    return {
        "whole": cube,
        "scalar": tensor[77],
        "tiny": cube[1, 2:4],
        "tiny with gaps": cube[:, 3, ::8],
        "permuted": cube.permute(2, 0, 1),
        "gaps": cube[:, ::2, 1:],
        "expanded": tensor[:600].expand(50, 600),
        "empty": cube[:, :0],
        "list": list(cube),
        "flags": tensor.view(torch.uint8).view(torch.bool)[3::4],
    }


@linux
@pytest.mark.parametrize("way", ["arena", "copied", "fallback", "by choice"])
def test_views_and_types_arrive_unchanged(way, monkeypatch):
    if way == "fallback":
        monkeypatch.setattr(transport, "can_lend", lambda: False)
    elif way == "by choice":
        monkeypatch.setenv("ARROWPIPES_TRANSPORT", "torch")
    numeric = [dtype for dtype in transport._CODES if dtype is not torch.bool]

    def produce(allocate):
        tensor = torch.from_numpy(allocate(8192)) if way != "copied" else torch.empty(8192, dtype=torch.uint8)
        tensor.view(torch.int32).copy_(torch.arange(2048))
        yield assorted(tensor.view(torch.int32))
        yield [(tensor.view(dtype), tensor[:64].view(dtype), tensor.view(dtype)[:0]) for dtype in numeric]

    views, typed = from_worker(produce)
    source = torch.arange(2048, dtype=torch.int32)
    torch.testing.assert_close(views, assorted(source), rtol=0, atol=0)
    assert in_arena(views["whole"]) == (way in ("arena", "copied"))
    assert in_arena(views["tiny"]) == (way == "arena")
    assert views["permuted"].stride() == (1, 512, 32) and views["expanded"].stride() == (0, 1)
    assert views["list"][1].untyped_storage().nbytes() == 2048
    for dtype, (large, tiny, empty) in zip(numeric, typed, strict=True):
        assert (large.dtype, tiny.dtype, empty.dtype, empty.shape) == (dtype, dtype, dtype, (0,))
        assert large.view(torch.uint8).equal(source.view(torch.uint8))
        assert tiny.view(torch.uint8).equal(source.view(torch.uint8)[:64])


@linux
def test_an_unknown_transport_is_refused(monkeypatch):
    monkeypatch.setenv("ARROWPIPES_TRANSPORT", "fast")
    with pytest.raises(ValueError, match="'auto' or 'torch', not 'fast'"):
        drain(load(Numbered(1), 1))


@linux
def test_messages_are_small_and_copy_only_the_view():
    def produce(allocate):
        inside, outside = torch.from_numpy(allocate(8 * MB)), torch.ones(1024, 8192, dtype=torch.uint8)
        yield [len(ForkingPickler.dumps(tensor)) for tensor in (inside, outside[:, :4], outside[0].expand(999, -1))]
        yield held_by(os.getpid())

    sizes, held = from_worker(produce)
    assert max(sizes) < 200 and held < MB / 4


class Tagged(torch.Tensor):
    pass


@linux
@pytest.mark.filterwarnings("ignore:Sparse invariant")
def test_unusual_tensors_keep_torchs_behaviour():
    counter = torch.zeros(1).share_memory_()
    complex_ = torch.tensor([1 + 2j, 3 - 4j])

    def produce(allocate):
        leaf = torch.from_numpy(allocate(16).view(np.float32)).fill_(2).requires_grad_()
        yield leaf, torch.eye(3).to_sparse(), torch.ones(2).as_subclass(Tagged), counter
        yield complex_.conj(), complex_.conj().imag, torch.empty(3, device="meta")

    (leaf, sparse, tagged, shared), (conjugate, negated, meta) = from_worker(produce)
    assert leaf.requires_grad and leaf.tolist() == [2] * 4
    assert sparse.is_sparse and sparse.to_dense().equal(torch.eye(3))
    assert type(tagged) is Tagged and meta.is_meta
    shared += 1
    assert counter.item() == 1
    # Whatever torch makes of lazy conjugation, the result is the same as without arrowpipes.
    for got, sent in ((conjugate, complex_.conj()), (negated, complex_.conj().imag)):
        assert got.equal(ForkingPickler.loads(ForkingPickler.dumps(sent)))


@linux
def test_jagged_tensors_cross_in_the_arena():
    def produce(allocate):
        values = torch.from_numpy(allocate(48).view(np.int64)).copy_(torch.arange(6))
        yield {"outer": {"ids": torch.nested.nested_tensor_from_jagged(values, torch.tensor([0, 2, 2, 6]))}}

    [batch] = load(Calling(produce), 1)
    assert [row.tolist() for row in batch["outer"]["ids"].unbind()] == [[0, 1], [], [2, 3, 4, 5]]
    assert in_arena(batch["outer"]["ids"].values())


def double_first(batch):
    return batch[0] * 2, batch[1][10:]


@linux
def test_after_map_and_collate():
    pairs = list(load(Numbered(20).map(double_first)))
    assert [(int(a[0]), int(b[0]), len(b)) for a, b in pairs] == [(2 * n, n + 1, 1014) for n in range(20)]
    assert all(map(in_arena, pairs[0]))
    [stacked] = DataLoader(Numbered(6), batch_size=6, num_workers=1)
    assert stacked[1][:, 0].tolist() == [1, 2, 3, 4, 5, 6]


@linux
def test_a_received_tensor_can_be_saved_and_sent_on():
    first, second = load(Numbered(2, per_slab=64), 1)
    file = io.BytesIO()
    torch.save(first, file)
    assert file.tell() < 12_000
    assert number_of(ForkingPickler.loads(ForkingPickler.dumps(first))) == 0
    assert number_of(second) == 1


@linux
def test_a_batch_inherited_by_a_fork_is_not_overwritten():
    context = multiprocessing.get_context("fork")
    go = context.Event()
    batches = iter(load(Numbered(200, per_slab=1), 1))
    held = [next(batches), next(batches)]

    def check():
        held.pop()  # This must not count as the parent's release.
        go.wait(60)
        assert number_of(held[0]) == 0

    child = context.Process(target=check)
    child.start()
    del held[0]
    assert [number_of(batch) for batch in batches] == list(range(2, 200))
    go.set()
    child.join()
    assert child.exitcode == 0 and number_of(held[0]) == 1


@linux
def test_500_columns_all_kept_under_256_descriptors():
    import resource

    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    opened = psutil.Process().num_fds()
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, before[1]))
    try:
        kept = [batch for _ in range(8) for batch in load(Numbered(6, columns=500, width=300))]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
    assert list(map(number_of, kept)) == list(range(6)) * 8
    eventually(lambda: psutil.Process().num_fds() <= opened)


@linux
def test_memory_is_flat_in_persistent_workers_while_another_loader_forks():
    loader = load(Numbered(20, width=MB // 4, per_slab=1), 1, persistent_workers=True)
    for _ in range(15):
        for number, batch in enumerate(loader):
            assert number_of(batch) == number
        assert len(list(load(Numbered(1), 1))) == 1
    # 600 MB have crossed.
    assert held_by(loader._iterator._workers[0].pid) < 20 * MB


@linux
def test_a_kept_tensor_holds_only_its_own_block(no_arenas):
    batches = list(load(Numbered(8, width=MB // 4, per_slab=1)))
    assert list(map(number_of, batches)) == list(range(8))
    assert resident_here() >= 16 * MB
    kept = batches[3][1]
    del batches
    eventually(lambda: resident_here() < 1.2 * MB)
    assert (kept == 4).all()
    del kept
    eventually(lambda: not arena_maps())


@linux
def test_the_arena_grows_and_gives_memory_back(monkeypatch):
    monkeypatch.setattr(transport_lender, "FIRST_SEGMENT_BYTES", MB // 2)
    monkeypatch.setattr(budgets, "STAGE", 2 * MB)
    loader = load(Numbered(30, width=MB // 4, per_slab=1), 1, persistent_workers=True)
    kept = list(loader)
    worker = loader._iterator._workers[0].pid
    assert list(map(number_of, kept)) == list(range(30))
    assert held_by(worker) >= 60 * MB
    assert 1 < len({mapping_of(batch[0]) for batch in kept}) <= 6
    del kept
    assert [number_of(batch) for batch in loader] == list(range(30))
    assert held_by(worker) < 16 * MB


@linux
def test_a_limit_that_leaves_no_room_is_explained():
    import resource

    def limit(_):
        resource.setrlimit(resource.RLIMIT_FSIZE, (MB, MB))

    with pytest.raises(OSError, match=r"cannot reserve .*ulimit"):
        drain(load(Numbered(1), 1, worker_init_fn=limit))


@linux
def test_a_message_from_a_dead_worker_is_explained():
    def produce(allocate):
        yield bytes(ForkingPickler.dumps(torch.from_numpy(allocate(10))))

    [message] = from_worker(produce)
    with pytest.raises(RuntimeError, match="ended before its batch was received"):
        ForkingPickler.loads(message)


@linux
def test_nothing_is_in_dev_shm_during_a_run_or_after_sigkill():
    context = multiprocessing.get_context("fork")
    reading, writing = context.Pipe(duplex=False)

    def train():
        os.setpgid(0, 0)
        batches = iter(load(Numbered(1000, width=MB)))
        kept = [next(batches) for _ in range(10)]  # More than a container's 64 MB.
        writing.send((list(map(number_of, kept)), [worker.pid for worker in batches._workers]))
        time.sleep(100)

    before = set(os.listdir("/dev/shm"))
    trainer = context.Process(target=train)
    trainer.start()
    try:
        assert reading.poll(60)
        numbers, workers = reading.recv()
        pids = [trainer.pid, *workers]
        maps = [part for pid in pids for part in psutil.Process(pid).memory_maps()]
        assert sum(map(held_by, workers)) >= 80 * MB
    finally:
        os.killpg(trainer.pid, signal.SIGKILL)
        trainer.join()
    assert numbers == list(range(10))
    assert sum(part.size for part in maps if part.path.startswith("/dev/shm")) < MB
    # Other programs may use /dev/shm meanwhile.
    ours = {Path(part.path).name for part in maps if part.path.startswith("/dev/shm")}
    assert not (set(os.listdir("/dev/shm")) - before) & ours


@linux
def test_the_pin_memory_thread_receives_batches(monkeypatch):
    if not torch.cuda.is_available():
        if torch.__version__ < "2.9":
            pytest.skip("this torch cannot be made to start the thread without a GPU")
        monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
        monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
        monkeypatch.setattr(torch.accelerator, "set_device_index", lambda _: None)
        monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor, *_: tensor.clone())
    kept = list(load(Numbered(40), pin_memory=True))
    assert list(map(number_of, kept)) == list(range(40))
    assert not in_arena(kept[0][0])


def leave_early():
    for persistent in (False, True):
        for _ in range(3):
            loader = load(Numbered(10_000, columns=40), persistent_workers=persistent)
            with contextlib.suppress(KeyError):
                for batch in loader:
                    raise KeyError(number_of(batch))
    unfinished = iter(load(Numbered(10_000)))
    return loader, unfinished, next(unfinished)


@linux
def test_leaving_early_is_silent():
    assert run_script("alive_at_exit = leave_early(); print(number_of(alive_at_exit[2]))") == "0\n"


@linux
def test_dataloader2(torchdata_09):
    script = """
import warnings
warnings.simplefilter("ignore")
from torchdata.dataloader2 import DataLoader2, MultiProcessingReadingService

for method, workers in ("fork", 2), ("spawn", 1):
    service = MultiProcessingReadingService(workers, multiprocessing_context=method)
    loader = DataLoader2(Numbered(60), reading_service=service)
    kept = [batch for _ in range(3) for batch in loader if number_of(batch) % 5 == 0]
    loader.shutdown()
    print(sorted(map(number_of, kept)) == sorted([*range(0, 60, 5)] * 3), in_arena(kept[0][0]))
"""
    # A spawned worker would repeat torchdata's notice of deprecation.
    script = 'os.environ["PYTHONWARNINGS"] = "ignore"' + script
    assert run_script(script, torchdata_09) == "True True\n" * 2
