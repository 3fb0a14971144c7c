"""Telling when the default shuffle can't reach the sources, which alone can spread their rows."""

from __future__ import annotations

from .._plan import constants
from .nodes.base import Node
from .nodes.cached import Fetch
from .nodes.head import Head
from .nodes.poor_mix import ENOUGH_SHARE
from .nodes.view_scan import is_shuffler
from .nodes.windowed import Windowed


def out_of_reach(shuffled: Node) -> str | None:
    """A warning, if that concerns too many rows for one window."""
    for node in shuffled.walk():
        if not (stage := _barrier(node)):
            continue
        if constants.SHUFFLE_WINDOW.rows(node.row_bytes) < ENOUGH_SHARE * (node.extent or 0):
            return (
                f"arrow_shuffle() can't spread the rows that come through {stage}, so neighbours stay near each other. "
                "If the files are sorted, write(folder) those rows and shuffle what you read back."
            )
    return None


def _barrier(node: Node) -> str | None:
    if isinstance(node, Windowed) and isinstance(node.step, Fetch):
        return "an arrow_cache whose rows can't be counted"
    if isinstance(node, Head) and not any(map(is_shuffler, node.walk())):
        return "this arrow_skip" if node.wanted is None else "this arrow_head"
    return None
