"""Each job in arrowpipes' own stages."""

from __future__ import annotations

import os
from dataclasses import replace

import numpy as np
import torch

from ..workloads import Workload
from . import data
from .data import BUCKETS, DENSE, EOS, LENGTH, SIDE, SPARSE


def arrowpipes(job: Workload, workers: int):
    from arrowpipes import ArrowLoader, ArrowReader

    pipe = ArrowReader(job.paths()).arrow_shuffle(job.buffer)
    dtype = None
    if job.kind == "photos":
        pipe = pipe.arrow_decode("image", size=(SIDE, SIDE), mode="RGB", crop="random", flip=0.5)
    elif job.kind == "text":
        pipe = pipe.arrow_tokenize(data.tokenizer()).arrow_pack("input_ids", LENGTH, eos=EOS)
        dtype = torch.int64
    elif job.kind == "clicks":
        pipe = click_features(pipe)
    return ArrowLoader(pipe.arrow_batch(job.batch).arrow_to_tensor(dtype=dtype), num_workers=workers)


def click_features(pipe):
    pipe = pipe.arrow_stack("dense", DENSE, fill_null=0, dtype=torch.float32, transform=np.log1p)
    return pipe.arrow_ids(SPARSE, buckets=BUCKETS).arrow_stack("sparse", SPARSE)


def default(job: Workload, workers: int):
    """The shuffle as it comes, with a copy that is not kept."""
    os.environ.pop("ARROWPIPES_CACHE", None)
    return arrowpipes(replace(job, buffer=None), workers)
