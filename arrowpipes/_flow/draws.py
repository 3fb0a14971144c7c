"""Finding the random draws that a cache would freeze."""

from __future__ import annotations

import pickle
import random
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import torch

from .._arrow.streams import as_stream, from_stream
from .._plan import constants
from .nodes.base import Node
from .nodes.keyed import keyed_if_needed
from .steps.base import Step


def refuse_random(node: Node, steps: Sequence[Step], runs_users_code: bool) -> None:
    labels = [step.label for step in steps if _is_random(step)]
    if not labels and runs_users_code and _draws_when_tried(node):
        labels = [" or ".join(step.label for step in steps if step.opaque) or "The source"]
    if labels:
        raise ValueError(
            f"{labels[0]} draws at random, and arrow_cache would give every epoch the same draws. Put arrow_cache "
            "before the random stage. If one draw for all epochs is what you want, pass keep_draws=True."
        )


def _is_random(step: Step) -> bool:
    # A function of the user's may be given a generator that it doesn't use.
    return step.is_random or (step.needs_keys and not step.opaque)


def _draws_when_tried(node: Node) -> bool:
    """Whether the first rows differ between two epochs, or making them moves a global generator.

    The second sign also finds a change that is made only now and then. The first call is not watched for it, since a
    function may set up a model then.
    """
    first = _first_rows(node, epoch=0)
    before = _global_generators()
    second = _first_rows(node, epoch=1)
    return _global_generators() != before or not _same(first, second)


def _first_rows(node: Node, epoch: int) -> pa.Table:
    piece = keyed_if_needed(node).sample_reader(epoch).take(constants.MEASURED_ROWS)
    if piece is None:
        return pa.table({})
    # A copy, since a function may fill its arrays again.
    return from_stream(as_stream(piece.rows.table()))


def _global_generators() -> object:
    return random.getstate(), pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist()


def _same(one: pa.Table, other: pa.Table) -> bool:
    return one.equals(other) or as_stream(one).equals(as_stream(other))  # NaN does not equal itself
