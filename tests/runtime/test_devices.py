"""Delivery to a device: the meta device, a simulated GPU, and a real one where there is one."""

import contextlib
import ctypes
import gc
import sys
import weakref
from collections import deque
from multiprocessing.reduction import ForkingPickler
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from stage_helpers import numbers
from test_transport import drain
from torch.utils.data import DataLoader, IterDataPipe, get_worker_info

from arrowpipes._runtime import devices
from arrowpipes._runtime.transport import arena
from arrowpipes._runtime.transport import tensors as transport

META, CUDA = torch.device("meta"), torch.device("cuda")
gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
forks = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")


def numbered(allocate, count, width=512):
    # No local holds a buffer, so only the consumer keeps it from being reused for the next item.
    for number in range(count):
        yield {"x": torch.from_numpy(allocate(8 * width).view(np.int64)).fill_(number), "number": number}


class Delivering(IterDataPipe):
    def __init__(self, device, count=4, width=512):
        self.device, self.count, self.width = device, count, width

    def __iter__(self):
        in_worker = get_worker_info() is not None
        items = numbered(devices.allocator(self.device, in_worker), self.count, self.width)
        return devices.deliver(items, self.device, in_worker)


def assorted():
    offsets = torch.tensor([0, 1, 5])
    jagged = [torch.nested.nested_tensor_from_jagged(torch.ones(5, 2), offsets) for _ in range(2)]
    return {"struct": {"row": torch.tensor(3)}, "list": [None, torch.ones(2)], "text": ["a", "b"], "jagged": jagged}


def check_assorted(item, device):
    assert (item["struct"]["row"].device.type, item["struct"]["row"].dtype) == (device.type, torch.int64)
    assert item["list"][0] is None and item["list"][1].device.type == device.type
    assert item["text"] == ["a", "b"]
    first, second = item["jagged"]
    assert first.layout == torch.jagged and first.values().shape == (5, 2)
    assert first.device.type == first.offsets().device.type == device.type
    assert first.shape == second.shape  # Equal only if they share their offsets.


@pytest.mark.parametrize("in_worker", [False, True])
@pytest.mark.parametrize("device", [None, torch.device("cpu")])
def test_the_cpu_needs_no_delivery(device, in_worker):
    items = iter([{"x": torch.ones(1)}])
    assert devices.deliver(items, device, in_worker) is items
    assert devices.allocator(device, False) is transport.allocator(False)


@pytest.mark.parametrize("device", [META, pytest.param(CUDA, marks=gpu)])
def test_nested_items_are_moved_and_their_source_is_not(device):
    source = assorted()
    [item] = devices.deliver(iter([source]), device, False)
    check_assorted(item, device)
    check_assorted(source, torch.device("cpu"))


@pytest.mark.parametrize("count", [0, 1, 2, 5])
def test_items_come_one_for_one(count):
    assert [(item["number"], item["x"].is_meta) for item in Delivering(META, count)] == [
        (n, True) for n in range(count)
    ]


def test_an_error_comes_after_the_items_before_it():
    def failing():
        yield from range(3)
        raise KeyError("bad row")

    items = devices.deliver(failing(), META, False)
    assert [next(items) for _ in range(3)] == [0, 1, 2]
    with pytest.raises(KeyError, match="bad row"):
        next(items)


def test_one_item_is_read_ahead_and_closing_closes_the_source():
    events = []

    def source():
        try:
            for number in range(9):
                events.append(number)
                yield number
        finally:
            events.append("closed")

    upstream = source()
    items = devices.deliver(upstream, META, False)
    assert next(items) == 0
    items.close()
    assert events == [0, 1, "closed"]


def describe(item):
    return {**item, "seen": item["x"].device.type, "new": item["x"] + 1}


@forks
@pytest.mark.parametrize("batch_size", [None, 2])
def test_a_workers_tensors_land_in_the_main_process(batch_size):
    items = list(DataLoader(Delivering(META).map(describe), batch_size=batch_size, num_workers=1))
    assert len(items) == 4 // (batch_size or 1)
    for item in items:
        assert item["x"].is_meta and item["new"].is_meta
        assert item["seen"] == ("cpu" if batch_size is None else ["cpu", "cpu"])


class Calling(IterDataPipe):
    def __init__(self, function):
        self.function = function

    def __iter__(self):
        return self.function()


def from_worker(function):
    return drain(DataLoader(Calling(function), batch_size=None, num_workers=1, multiprocessing_context="fork"))


@forks
def test_nested_items_land_too():
    source = assorted()
    [item] = from_worker(lambda: devices.deliver(iter([source]), META, True))
    check_assorted(item, META)


@forks
def test_a_worker_never_touches_cuda():
    def produce():
        torch.cuda.is_available = torch.cuda._lazy_init = None  # Calling either would raise.
        [item] = devices.deliver(numbered(devices.allocator(CUDA, True), 1), CUDA, True)
        yield item["x"].device.type, b"cuda" in bytes(ForkingPickler.dumps(item))

    assert from_worker(produce) == [["cpu", True]]


@forks
def test_two_devices_in_one_worker_are_refused():
    with pytest.raises(ValueError, match="both meta and cuda"):
        from_worker(lambda: zip(Delivering(META), Delivering(CUDA)))


def test_a_missing_gpu_is_explained(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match="needs a GPU"):
        devices.allocator(CUDA, False)
    with pytest.raises(RuntimeError, match="needs a GPU"):
        devices.deliver(iter([]), CUDA, False)


@pytest.fixture
def lazy_gpu(monkeypatch):
    """A stand-in for CUDA whose copies read their source as late as they may, and do not keep it alive."""
    queued = deque()
    state = SimpleNamespace(queued=queued, on_side_stream=False, claimed=0)

    def run(until=None):
        while queued and (until is None or any(entry is until for entry in queued)):
            queued.popleft()()

    def record_event():
        def marker():
            pass

        queued.append(marker)
        return SimpleNamespace(synchronize=lambda: run(marker))

    @contextlib.contextmanager
    def use(stream):
        state.on_side_stream = stream is side
        yield
        state.on_side_stream = False

    def to(tensor, device, non_blocking=False):
        assert device == torch.device("cuda:0") and non_blocking and state.on_side_stream
        copy = torch.full_like(tensor, -1)
        memory = np.ctypeslib.as_array((ctypes.c_int64 * len(tensor)).from_address(tensor.data_ptr()))
        queued.append(lambda: np.copyto(copy.numpy(), memory))
        return copy

    def record_stream(tensor, stream):
        state.claimed += stream is consumer

    side = SimpleNamespace(record_event=record_event, synchronize=run)
    consumer = SimpleNamespace(wait_stream=lambda stream: stream.synchronize())
    monkeypatch.setattr(devices, "_side_stream", lambda _: side)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: consumer)
    monkeypatch.setattr(torch.cuda, "stream", use)
    monkeypatch.setattr(torch.Tensor, "to", to)
    monkeypatch.setattr(torch.Tensor, "is_pinned", lambda _: True)
    monkeypatch.setattr(torch.Tensor, "record_stream", record_stream)
    return state


def test_a_buffer_is_not_recycled_while_it_is_being_copied(lazy_gpu):
    pool = arena.Arena()
    items = devices.deliver(numbered(pool.allocate, 20), CUDA, False)
    for number in range(10):
        assert (next(items)["x"] == number).all()
        assert lazy_gpu.queued  # The next copy runs during the step.
        assert lazy_gpu.claimed == number + 1
    items.close()
    assert not lazy_gpu.queued
    pool.sweep()
    assert 0 < pool.idle_bytes <= 4 * arena.block_size(4096)


@forks
def test_the_consumer_waits_for_a_workers_copy(lazy_gpu):
    items = from_worker(lambda: iter(Delivering(CUDA)))
    assert [item["x"].unique().tolist() for item in items] == [[0], [1], [2], [3]]
    assert lazy_gpu.claimed == 4


@gpu
def test_pinned_memory():
    array = devices.allocator(CUDA, False)(1000)
    assert torch.from_numpy(array[64:]).is_pinned() and array.ctypes.data % 64 == 0
    assert len(devices.allocator(CUDA, False)(0)) == 0


@gpu
@pytest.mark.parametrize("workers", [0, 1])
def test_values_are_right_on_a_busy_gpu(workers):
    sums = []
    for item in DataLoader(Delivering(CUDA, 50, 1 << 20), batch_size=None, num_workers=workers):
        assert item["x"].is_cuda
        torch.cuda._sleep(5_000_000)
        sums.append(item["x"].sum())
    assert torch.stack(sums).tolist() == [number << 20 for number in range(50)]


def as_text(batch):
    """Nothing lands on the device."""
    return repr([row["id"].item() for row in batch])


@forks
def test_random_access_for_a_gpu_leaves_cuda_alone_in_a_worker(monkeypatch):
    def refuse(*_):
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    rows = numbers(4).arrow_to_tensor(device="cuda").as_map_dataset()
    monkeypatch.setattr(torch.cuda, "_lazy_init", refuse)
    loader = DataLoader(rows, batch_size=2, num_workers=1, multiprocessing_context="fork", collate_fn=as_text)
    assert list(loader) == ["[0, 1]", "[2, 3]"]


def test_batches_of_a_map_data_set_land_on_the_device_from_workers():
    rows = numbers(4).arrow_to_tensor(device="meta").as_map_dataset()
    assert [batch["id"].is_meta for batch in DataLoader(rows, batch_size=2, num_workers=1)] == [True, True]


@forks
def test_a_forked_worker_does_not_collect_a_delivered_batch():
    class Holder:
        pass

    def survives(batch):
        gc.collect()
        return delivered() is not None, gc.isenabled()

    holder = Holder()
    holder.batch, holder.cycle = next(iter(numbers(4).arrow_batch(2).arrow_to_tensor(device="meta"))), holder
    delivered = weakref.ref(holder)
    loader = DataLoader([0], num_workers=1, multiprocessing_context="fork", collate_fn=survives)
    gc.collect()  # so that no collection of this process comes first
    del holder
    assert list(loader) == [(True, True)]
    gc.collect()
    assert delivered() is None and gc.isenabled()
