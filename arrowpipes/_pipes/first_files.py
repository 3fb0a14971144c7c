"""What `arrow_decode` learns from the first few files, before any pass."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from .._arrow.features import ColumnPath
from .._arrow.memory import heap
from .._arrow.rows import Rows
from .._columns.media.finding import file_paths, first_files, marked_media
from .._columns.media.leaves import leaves_of, shown
from .._columns.media.options import DecodeOptions
from .._flow.nodes.base import Node
from .._flow.nodes.view_scan import is_shuffler
from .._flow.nodes.windowed import Windowed
from .._flow.steps.decoding import Decode
from .._util.threads import Pool

_ROWS = 16


def sample_for(node: Node, columns: Any, options: DecodeOptions) -> pa.Table | None:
    """The node's first files, where only they can tell images from audio, the depth of images or the rate of clips."""
    untold: set[str | None] = {None}
    if options.mode is None and not isinstance(options.dtype, str):
        untold.add("image")
    if options.mono and options.sample_rate is None:
        untold.add("audio")
    schema = node.known_schema
    if schema is None:
        return _first_rows(node) if len(untold) > 1 or isinstance(columns, list) else None
    kinds: dict[ColumnPath, Any] = dict(marked_media(schema, bool(options.given("video"))))
    if columns is not None:
        stated = columns if isinstance(columns, Mapping) else {}
        kinds = {path: stated.get(name) or kinds.get(path) for name in columns for path in file_paths(schema, name)}
    if untold.isdisjoint(kinds.values()):
        return None
    sample = _first_rows(node)
    return sample and sample.select(list({path[0] for path in kinds} & set(sample.column_names)))


def refuse_twin_views(node: Node, step: Decode) -> None:
    """Raises if the step, which draws at random and follows `node`, makes a view that the chain has already."""
    stages = [(each.children[0], each.step) for each in node.walk() if isinstance(each, Windowed)]
    alike = [(under, other) for under, other in stages if isinstance(other, Decode) and _draw_alike(step, other)]
    if not alike and node.known_schema is not None and len(step.decoder(node.known_schema).media) < 2:
        return
    seen: list[tuple[Decode, pa.Table, ColumnPath]] = []
    for under, decode in [*alike, (node, step)]:
        if not (sample := _first_rows(under)):
            continue
        for path in decode.decoder(sample.schema).media:
            files = first_files(sample, path) if decode is step else None
            for other in seen if files else ():
                if (
                    other[2] != path
                    and first_files(*other[1:]) == files
                    and _view(*other).equals(_view(decode, sample, path))
                ):
                    raise ValueError(
                        f"Columns {shown(other[2])!r} and {shown(path)!r} hold the same files and get the same random "
                        "draws, so they would be one view twice. For two views, pass views=, or decode each with "
                        "another seed=. For a copy, decode one and copy the result with arrow_map."
                    )
            seen.append((decode, sample, path))


def _draw_alike(one: Decode, other: Decode) -> bool:
    if one.options.views or other.options.views:
        return False
    return other.needs_keys and one.seed == other.seed and one.options.geometry == other.options.geometry


def _view(step: Decode, sample: pa.Table, path: ColumnPath) -> pa.Array:
    keys = np.arange(len(sample), dtype=np.uint64) << np.uint64(32)
    decoded = step.decoder(sample.schema).decode_rows(Rows.of(sample), keys, Pool(0).spread, heap)
    return leaves_of(decoded.columns[path[0]], path[1:]).values


def _first_rows(node: Node) -> pa.Table | None:
    """They are taken from under earlier decoders, which leave other columns as they are and are slow to run."""
    while isinstance(node, Windowed) and (isinstance(node.step, Decode) or is_shuffler(node)):
        node = node.children[0]
    sample = node.sample()
    if sample is None:
        return None
    return Rows.of(sample).take(np.arange(min(_ROWS, len(sample)))).table()  # a slice would keep its parent
