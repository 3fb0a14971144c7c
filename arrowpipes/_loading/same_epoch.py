"""Keeping ranks in one epoch, where one has made a pass of its own, as to show samples.

Each epoch shares out the rows in another way, so ranks that differ would repeat some rows and miss others.
"""

from __future__ import annotations

from collections import Counter

import torch.distributed as dist

from .._flow.program import Program
from .._runtime.agreement import loop_key

#: By a loop's key and data, how often it has begun in this process.
_begun: Counter[str] = Counter()


def shared_epoch(program: Program, epoch: int, resumes: bool) -> int:
    """That of the first rank to begin this turn of the loop. It goes through the job's store, so no rank waits."""
    loop = f"{loop_key(program)} {program.fingerprint}"
    _begun[loop] += 1
    store = dist.distributed_c10d._get_default_store()
    try:
        first = store.compare_set(f"arrowpipes epoch {loop} {_begun[loop]}", "", f"{epoch} {resumes:d}")
    except RuntimeError:  # the store may have ended with rank 0
        return epoch
    theirs, they_resume = map(int, first.split())
    if theirs != epoch and (resumes or they_resume):
        raise RuntimeError(
            f"The ranks are in different epochs: this one in {epoch}, and another in {theirs}, though one resumes in "
            "mid-epoch. Load the state on every rank, right before the loop. A pass uses it up, so look at a batch "
            "with loader.batch_at(step)."
        )
    return theirs
