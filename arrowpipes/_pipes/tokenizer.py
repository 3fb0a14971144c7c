"""Tokenizing."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pyarrow as pa

from .._arrow import kinds
from .._arrow.written import as_written
from .._columns.sequences.chat import ARGUMENTS, TOOLS, template_digest
from .._columns.sequences.messages import ROLES, holds_messages, is_chat_as_json
from .._columns.tensors.leaves import decoded_type
from .._flow.nodes.base import Node
from .._flow.nodes.threaded import ThreadedStep
from .._flow.steps.skipping import Skipping
from .._flow.steps.tokenizing import Tokenize, TokenizeOptions
from .._util.failing import MAX_FAILED
from .arguments import call, optional_name, optional_whole, skips_rows
from .base import ArrowPipe
from .encoder import as_pipe

#: The first rows are looked at in parts of these sizes, until one has something to learn.
_CHECKED_ROWS = (4, 60, 192, 768)


class ArrowTokenizer(ArrowPipe[pa.Table]):
    """Replaces text or chat messages with their token ids, as lists of int32. It never pads, and a null stays null.

    Messages go through the tokenizer's chat template, with the columns `tools` and `chat_template_kwargs`. They also
    give `loss_mask`, which is true for the assistant's tokens. A prompt and a completion give one row of ids, whose
    mask is true for the completion. A tokenizer that has a separator for two texts, as BERT's does, joins them as a
    pair instead, with `token_type_ids`, unless the second column is named `completion` or `mask_name` is given.

    Args:
        source: The pipe to tokenize.
        tokenizer: A `tokenizers.Tokenizer`, a tokenizer of transformers, or a `tiktoken.Encoding`.
        column: Strings, or lists of messages with a `role` and a `content`, or a `from` and a `value`, also as JSON
            text. Or two such columns, as in `("prompt", "completion")`.
        name: The name of the ids' column.
        mask_name: The name of the mask's column. By default `loss_mask`, or `<name>_loss_mask` if that is taken.
        add_special_tokens: Whether the tokenizer adds its own, such as `[CLS]`, to a text that lacks them. A chat
            template always does.
        eos: An id that ends each text, unless it ends so already. A chat template writes its own.
        max_length: Each row is cut to this many ids, its special tokens among them, on the tokenizer's side.
        on_error: "raise", or "skip" the rows that fail. That warns, counts in `failures`, and gives up `len()`.
        max_failed: With "skip", it is an error if more than this share of 1,000 or more rows has failed.
        as_stored: Takes strings as text even if they are chats in JSON, and gives the template only the messages as
            they are: with ShareGPT's speakers, and without `system`, `tools` or `chat_template_kwargs`.

    >>> import pyarrow as pa
    >>> from tokenizers import Tokenizer, models, pre_tokenizers
    >>> from arrowpipes import ArrowReader
    >>> tokenizer = Tokenizer(models.WordLevel({"to": 0, "be": 1, "?": 2}, unk_token="?"))
    >>> tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    >>> ArrowReader(pa.table({"text": ["to be", "be"]})).arrow_tokenize(tokenizer).peek().to_pydict()
    {'input_ids': [[0, 1], [1]]}
    """

    def __init__(
        self,
        source: Iterable[Any],
        tokenizer: Any,
        column: str | tuple[str, str] = "text",
        *,
        name: str = "input_ids",
        mask_name: str | None = None,
        add_special_tokens: bool = True,
        eos: int | None = None,
        max_length: int | None = None,
        on_error: str = "raise",
        max_failed: float = MAX_FAILED,
        as_stored: bool = False,
    ) -> None:
        columns = tuple(column) if isinstance(column, (tuple, list)) else (column,)
        named = all(isinstance(each, str) for each in (*columns, name))
        if not named or len(columns) not in (1, 2) or len(set(columns)) < len(columns):
            raise TypeError(
                f"arrow_tokenize takes one column by name, or a prompt and its completion, not {column!r} into "
                f"{name!r}. Call it for each."
            )
        options = TokenizeOptions(
            columns,
            name,
            optional_name("mask_name", mask_name),
            bool(add_special_tokens),
            optional_whole("eos", eos, 0),
            optional_whole("max_length", max_length),
            as_stored=bool(as_stored),
        )
        skips = skips_rows(on_error, max_failed)
        pipe = as_pipe(source)
        adapts = False
        if not as_stored and (getattr(tokenizer, "chat_template", None) or columns[0] in ("messages", "conversations")):
            options = replace(options, parses=_holds_json_chats(pipe._program.unbatched, columns[0]))
            adapts = _adapts_chats(pipe._program.unbatched, columns[0])
        step = Tokenize(tokenizer, options)
        step.label = call(
            "arrow_tokenize",
            step.encoder.fingerprint(step.ends),
            columns[0] if len(columns) == 1 else columns,
            name=name,
            mask_name=mask_name,
            max_length=options.max_length,
            template=template_digest(tokenizer),
            json=options.parses,
            adapted=adapts,
            on_error=skips and on_error,
        )
        before = pipe._program
        if skips:
            program = before.then(Skipping(step, max_failed))
        elif before.batching or before.tail:
            program = before.then(step)
        else:
            program = before.rebuilt(step.label, lambda node: ThreadedStep(node, step))
        if step.reports_failures:
            _check_learning(before.unbatched, step)
        # The engine changes no result, so a state doesn't record it.
        shown = f"{step.label[:-1]}, engine={step.encoder.engine!r})"
        super().__init__(replace(program, shown=(*program.shown[:-1], shown), tokenizes=True), pipe)


def _holds_json_chats(node: Node, column: str) -> bool:
    """Whether the first strings are messages written as JSON. A column named `text` is taken at its word."""

    def has_strings(schema: pa.Schema) -> bool:
        return schema.get_field_index(column) >= 0 and kinds.is_text(decoded_type(schema.field(column).type))

    if column == "text" or (node.known_schema is not None and not has_strings(node.known_schema)):
        return False
    for rows in node.first_rows(sum(_CHECKED_ROWS)):
        if not has_strings(rows.schema):
            break
        try:
            texts = list(filter(None, rows.named(column).to_pylist()))
        except UnicodeError:  # the pass will name the row
            break
        if texts:
            return any(map(is_chat_as_json, texts))
    return False


def _adapts_chats(node: Node, column: str) -> bool:
    """Whether the first chats have ShareGPT's speakers or columns for the template, so that `as_stored` matters."""

    def has_messages(schema: pa.Schema) -> bool:
        return schema.get_field_index(column) >= 0 and holds_messages(schema.field(column).type)

    if column == "text" or (node.known_schema is not None and not has_messages(node.known_schema)):
        return False
    rows = next(node.first_rows(), None)
    if rows is None or not has_messages(rows.schema):
        return False
    if TOOLS in rows.schema.names or ARGUMENTS in rows.schema.names:
        return True
    try:
        chats = as_written(rows.named(column))
    except ValueError:  # the pass will name the row
        return False
    messages = [each for chat in chats for each in chat or () if isinstance(each, dict)]
    return any("from" in each or str(each.get("role")) in ROLES for each in messages)


def _check_learning(node: Node, step: Tokenize) -> None:
    """Raises if the first rows have a mask that is false throughout. Every rank finds the same."""
    if node.known_schema is not None and not step.mask_name(node.known_schema):
        return
    reader = node.sample_reader()
    seen, truncated = 0, False
    for size in _CHECKED_ROWS:
        if (piece := reader.take(size)) is None:
            break
        try:
            _, whole, tokens = step.tokens(piece.rows)
        except Exception:  # the pass will meet the same error
            return
        if tokens.mask is None or tokens.mask.any():
            return
        seen += int((whole.lengths > 0).sum())
        truncated = truncated or bool(whole.learnt().any())
    if seen:
        raise ValueError(
            f"arrow_tokenize finds nothing to learn in the first {seen:,} rows, since {step.why_idle(truncated)}"
        )
