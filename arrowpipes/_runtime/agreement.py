"""Noticing that ranks deal out different data, as when a table gets a commit while they start.

It goes through the job's store, so no rank waits for another, and some may iterate alone.
"""

from __future__ import annotations

import os
from collections import defaultdict

import torch.distributed as dist

from .._arrow.digests import digest
from .._flow.program import Program
from .._progress.differences import sources_of
from .._sources.contents import contents_of, layers_of
from .._sources.table import TableSource
from .host import Topology, calling_frames, process_group

#: By a loop's key, the data that it has read in this process, in order.
_agreed: dict[str, list[str]] = defaultdict(list)


def check_same_data(program: Program, topology: Topology) -> None:
    """The first rank to begin a loop leaves a digest of its data, and the others compare theirs."""
    group = process_group()
    if topology.in_worker or topology.ranks == 1 or group is None or group[1] != topology.ranks:
        return
    loop = loop_key(program)
    data = _data_digest(program)
    if data in _agreed[loop]:
        return
    own = f"{data} rank {group[0]} has {program.shown[0]}"
    store = dist.distributed_c10d._get_default_store()
    try:
        first = store.compare_set(f"arrowpipes data {loop} {len(_agreed[loop])}", "", own).decode()
    except RuntimeError:  # the store may have ended with rank 0
        return
    theirs, _, described = first.partition(" ")
    if theirs != data:
        raise RuntimeError(
            f"The ranks have different data, so some rows would come twice and others never: {described}, and rank "
            f"{group[0]} has {program.shown[0]} with other rows, or in another order. Give all the same version= of a "
            "table or the same sorted list of files, and give a query an ORDER BY. If each rank has data of its own, "
            "give the reader world_size=1."
        )
    _agreed[loop].append(data)


def loop_key(program: Program) -> str:
    """The same on all ranks that run the same lines of the user's program. Launchers call it in different ways."""
    frames = [frame for frame in calling_frames("") if "-packages" not in frame.f_code.co_filename]
    lines = [(frame.f_code.co_name, frame.f_lineno) for frame in frames]
    restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT")  # the store may outlive them
    return digest(lines, program.chain, restarts)


def _data_digest(program: Program) -> str:
    tables = [source for source in sources_of(program) if isinstance(layers_of(source)[-1], TableSource)]
    return digest(program.fingerprint, [contents_of(source).sampled for source in tables])
