"""Seeing that ranks deal out the same data, in the same epoch. Else some rows would come twice, and others never.

The data may differ when a table gets a commit while they start, and the epoch when one has made a pass of its own.
It goes through the job's store, so no rank waits for another, and some may iterate alone.
"""

from __future__ import annotations

import os
from collections import Counter, defaultdict

import torch.distributed as dist

from .._arrow.digests import digest
from .._flow.program import Program
from .._progress.differences import sources_of
from .._sources.contents import contents_of, layers_of
from .._sources.table import TableSource
from .host import Topology, calling_frames, process_group

#: By a loop's key, the data that it has read in this process, in order.
_agreed: dict[str, list[str]] = defaultdict(list)
#: By a loop's key and data, how often it has begun in this process.
_begun: Counter[str] = Counter()


def spans_the_job(topology: Topology) -> bool:
    """Whether there are several ranks, and they are those of the default process group."""
    group = process_group()
    return group is not None and group[1] == topology.ranks > 1


def check_same_data(program: Program, topology: Topology) -> None:
    """The first rank to begin a loop leaves a digest of its data, and the others compare theirs."""
    if topology.in_worker or not spans_the_job(topology):
        return
    loop = _loop_key(program)
    data = _data_digest(program)
    if data in _agreed[loop]:
        return
    rank = dist.get_rank()
    first = _first_said(f"data {loop} {len(_agreed[loop])}", f"{data} rank {rank} has {program.shown[0]}")
    if first is None:
        return
    theirs, _, described = first.partition(" ")
    if theirs != data:
        raise RuntimeError(
            f"The ranks have different data, so some rows would come twice and others never: {described}, and rank "
            f"{rank} has {program.shown[0]} with other rows, or in another order. Give all the same version= of a "
            "table or the same sorted list of files, and give a query an ORDER BY. If each rank has data of its own, "
            "give the reader world_size=1."
        )
    _agreed[loop].append(data)


def shared_epoch(program: Program, epoch: int, resumes: bool) -> int:
    """That of the first rank to begin this turn of the loop."""
    loop = f"{_loop_key(program)} {program.fingerprint}"
    _begun[loop] += 1
    first = _first_said(f"epoch {loop} {_begun[loop]}", f"{epoch} {resumes:d}")
    if first is None:
        return epoch
    theirs, they_resume = map(int, first.split())
    if theirs != epoch and (resumes or they_resume):
        raise RuntimeError(
            f"The ranks are in different epochs: this one in {epoch}, and another in {theirs}, though one resumes in "
            "mid-epoch. Load the state on every rank, right before the loop. A pass uses it up, so look at a batch "
            "with loader.batch_at(step)."
        )
    return theirs


def _first_said(topic: str, own: str) -> str | None:
    """What the first rank to come here has said. None if the store has ended, as it may with rank 0."""
    store = dist.distributed_c10d._get_default_store()
    try:
        return store.compare_set(f"arrowpipes {topic}", "", own).decode()
    except RuntimeError:
        return None


def _loop_key(program: Program) -> str:
    """The same on all ranks that run the same lines of the user's program. Launchers call it in different ways."""
    frames = [frame for frame in calling_frames("") if "-packages" not in frame.f_code.co_filename]
    lines = [(frame.f_code.co_name, frame.f_lineno) for frame in frames]
    restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT")  # the store may outlive them
    return digest(lines, program.chain, restarts)


def _data_digest(program: Program) -> str:
    tables = [source for source in sources_of(program) if isinstance(layers_of(source)[-1], TableSource)]
    return digest(program.fingerprint, [contents_of(source).sampled for source in tables])
