"""How a pipe shows itself at a prompt and in a notebook. That reads no rows, and runs none of the user's functions."""

from __future__ import annotations

from html import escape

import pyarrow as pa

from .._flow.nodes.leaf import leaves
from .._flow.program import Program
from .._progress.edits import shared_path
from .._sources.contents import layers_of
from .._sources.files.source import FileSource
from .._sources.media.opening import media_in
from .._util.failing import listed


def as_text(program: Program) -> str:
    facts = [f"{name}: {value}" for name, value in _facts(program).items()]
    return "\n".join([_chain(program), *facts])


def as_html(program: Program) -> str:
    rows = [f"<tr><th>{name}</th><td>{escape(value)}</td></tr>" for name, value in _facts(program).items()]
    return f"<pre>{escape(_chain(program))}</pre><table>{''.join(rows)}</table>"


def _chain(program: Program) -> str:
    return "\n  .".join(program.shown)


def _facts(program: Program) -> dict[str, str]:
    facts = {}
    if paths := _paths(program):
        facts["paths"] = listed(paths)
    if not program.branches and (schema := program.unbatched.known_schema) is not None:
        facts["columns"] = _columns(schema)
    elif len(read := leaves(program.node)) == 1:  # A function's columns are known only once it has run.
        facts["columns read"] = _columns(read[0].source.schema)
    facts["length"] = _length(program)
    return facts


def _columns(schema: pa.Schema) -> str:
    return listed([f"{field.name} ({field.type})" for field in schema])


def _paths(program: Program) -> list[str]:
    """For each reader, its one file or the folder that its files share."""
    paths = []
    for leaf in leaves(program.node):
        stored = layers_of(leaf.source)[-1]
        if isinstance(stored, FileSource):
            paths.append(shared_path(stored.files))
        elif leaf.length and media_in(stored):
            ends = [stored.place(*stored.block_of(number)).path for number in (0, int(stored.starts[-1]) - 1)]
            paths.append(shared_path(list(dict.fromkeys(map(str, ends)))))
    return list(dict.fromkeys(paths))


def _length(program: Program) -> str:
    if program.node.endless:
        return "endless"
    if program.uncounted:
        return f"unknown, because {program.uncounted}"
    return f"{program.node.length:,} {'batches' if program.has_whole_batches else 'rows'} on all ranks"
