"""From text, or from chat messages, to token ids."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ..._arrow import kinds
from ..._arrow.features import without_features
from ..._arrow.memory import arrow_integers
from ..._arrow.per_schema import PerSchema
from ..._arrow.rows import Rows
from ..._arrow.written import as_written, is_json
from ..._columns.sequences.chat import ARGUMENTS, TOOLS, Chat, ChatTemplate
from ..._columns.sequences.encoders import STAGE, encoder_for, stop_library_threads
from ..._columns.sequences.messages import SYSTEM, holds_messages, parsed, with_system
from ..._columns.sequences.pairs import TOKEN_TYPES
from ..._columns.sequences.runs import find_column
from ..._columns.sequences.targets import IDS, LOSS_MASK, MASK_OF, MASKS
from ..._columns.sequences.tokens import Tokens, middles
from ..._columns.tensors.leaves import decoded_type
from ..._plan import constants
from ..._plan.seeds import Key
from ..._util.cpus import usable_cpus
from ..lane import PassContext
from .base import Step

_IDS = pa.list_(pa.int32())
_FLAGS = pa.list_(pa.bool_())


@dataclass(frozen=True)
class TokenizeOptions:
    """The arguments of `arrow_tokenize`."""

    #: One column, a prompt and its completion, or a pair of texts.
    columns: tuple[str, ...]
    name: str
    mask_name: str | None
    add_special_tokens: bool
    eos: int | None
    max_length: int | None
    #: Whether the columns' strings are messages, written as JSON.
    parses: bool = False
    #: Whether messages go to the template as they are, and without the columns beside them.
    as_stored: bool = False


class Tokenize(Step):
    """Replaces one or two columns of texts or chats with their ids."""

    slow = True

    def __init__(self, tokenizer: Any, options: TokenizeOptions) -> None:
        self._options = options
        self.encoder = encoder_for(tokenizer)
        self.ends = self.encoder.ends(options.add_special_tokens, options.eos, options.max_length)
        self.holds_gil = self.encoder.holds_gil
        self.changed = (options.name,)
        self._template = ChatTemplate(tokenizer)
        self.reports_failures = len(options.columns) > 1 or self._template.exists
        self._schema = PerSchema(self._make_schema)
        self._process = os.getpid()
        self._cpus = usable_cpus()  # once, since it reads several files
        may_pair = options.columns[1:] not in ((), ("completion",)) and not options.mask_name
        pairing = None
        if may_pair and not self._template.exists:
            pairing = self.encoder.pairing()
        self._pairing = pairing and pairing.framed(options.add_special_tokens, options.eos)
        self._types_name = None
        if pairing and TOKEN_TYPES in getattr(tokenizer, "model_input_names", [TOKEN_TYPES] * any(pairing.types)):
            self._types_name = TOKEN_TYPES if options.name == IDS else f"{options.name}_{TOKEN_TYPES}"

    def lacks(self, eos: int, schema: pa.Schema) -> bool:
        """Whether it makes `input_ids` of texts that neither the tokenizer nor the user has given an end."""
        options = self._options
        is_open = options.name == IDS and options.add_special_tokens and options.eos is None and not self._pairing
        return is_open and self.ends.suffix[-1:] != (eos,) and not self._holds_messages(schema)

    def ending_in(self, eos: int) -> Tokenize:
        twin = copy.copy(self)
        twin.ends = replace(self.ends, suffix=(*self.ends.suffix, eos))
        return twin

    def _holds_messages(self, schema: pa.Schema) -> bool:
        found = set()
        for name in self._options.columns:
            kind = schema.field(find_column(schema, name, STAGE)).type
            if holds_messages(kind) or (is_json(kind) and self._template.exists):
                found.add("messages")
            elif kinds.is_text(decoded_type(kind)):
                found.add("messages" if self._options.parses else "text")
            elif not pa.types.is_null(decoded_type(kind)):
                raise TypeError(
                    f"{STAGE} needs strings, or lists of messages with a role and a content, but {name!r} is {kind}."
                )
        if len(found) > 1:
            raise TypeError(f"{STAGE} needs text in both of {self._options.columns}, or messages in both.")
        return "messages" in found

    def mask_name(self, schema: pa.Schema) -> str | None:
        """None for plain text, all of which is trained on."""
        options = self._options
        if (len(options.columns) == 1 or self._pairing) and not self._holds_messages(schema):
            return None
        if options.mask_name is None and LOSS_MASK in schema.names and options.name != "input_ids":
            return f"{options.name}_{LOSS_MASK}"
        return options.mask_name or LOSS_MASK

    def _make_schema(self, schema: pa.Schema) -> pa.Schema:
        columns = self._options.columns
        if self._holds_messages(schema):
            self._template.check()
            self.holds_gil = True
        made = {"name": pa.field(self._options.name, _IDS)}
        if mask_name := self.mask_name(schema):
            marks = None if mask_name in MASKS else {MASK_OF: self._options.name}
            made["mask_name"] = pa.field(mask_name, _FLAGS, metadata=marks)
        names = [name for name in schema.names if name not in columns]
        for argument, field in made.items():
            if field.name in names:
                raise ValueError(
                    f"{STAGE}: there is a column {field.name!r} already. Drop it, or pass another {argument}=."
                )
            names.append(field.name)
        if self._types_name in names:
            raise ValueError(f"{STAGE}: there is a column {self._types_name!r} already. Drop it.")
        fields: list[pa.Field] = []
        for field in schema:
            if field.name == columns[0]:
                fields += made.values()
                if self._types_name:
                    fields.append(pa.field(self._types_name, _IDS))
            elif field.name not in columns:
                fields.append(field)
        return without_features(pa.schema(fields, schema.metadata), list(columns))

    def schema(self, schema: pa.Schema) -> pa.Schema:
        return self._schema(schema)

    def window(self, row_bytes: int) -> int:
        if self.holds_gil:
            return constants.PYTHON_TOKENIZER_WINDOW.rows(row_bytes)
        return constants.TOKENIZER_WINDOW.rows(row_bytes)

    def apply(self, rows: Rows, key: Key, run: PassContext) -> Rows:
        if os.getpid() != self._process or (not run.peeking and run.pool.size < self._cpus):
            # The library would take every CPU, of which we have only a share. After a fork, its threads are gone.
            stop_library_threads()
        schema = self._schema(rows.schema)
        valid, whole, tokens = self.tokens(rows)
        made = {self._options.name: _lists(_IDS, tokens.ids, tokens.lengths, valid)}
        if self._types_name:
            assert tokens.types is not None
            made[self._types_name] = _lists(_IDS, tokens.types, tokens.lengths, valid)
        if mask_name := self.mask_name(rows.schema):
            assert tokens.mask is not None
            made[mask_name] = _lists(_FLAGS, tokens.mask, tokens.lengths, valid)
            idle = np.flatnonzero(~tokens.learnt() & (whole.lengths > 0))
            if len(idle) and not run.sampling:
                where = rows.origin()(int(np.flatnonzero(valid)[idle[0]]))
                cause = self.why_idle(bool(whole.learnt()[idle[0]]))
                run.on_failure(len(idle), f"{STAGE}: there is nothing to learn at {where}, since {cause}")
        return rows.with_columns(schema, made)

    def why_idle(self, truncated: bool) -> str:
        """Why a row's mask is all false, and the remedy."""
        paired = len(self._options.columns) > 1
        if truncated:
            what = "completion" if paired else "assistant's turns"
            return (
                f"max_length={self.ends.max_length} cuts off the {what}. Raise it, or keep the end of a row by "
                "setting the tokenizer to truncate on the left."
            )
        if paired:
            return f"{self._options.columns[1]!r} is empty."
        return "the chat template shows no message with the role 'assistant', or each has a weight of 0."

    def tokens(self, rows: Rows) -> tuple[np.ndarray, Tokens, Tokens]:
        """Which rows are not null, and their tokens before and after special tokens and truncation."""
        chats = self._holds_messages(rows.schema)
        columns = [self._values(rows, name, chats) for name in self._options.columns]
        valid = np.logical_or.reduce([[value is not None for value in column] for column in columns], dtype=bool)
        if len(columns) > 1:  # A null beside a value is only empty.
            empty: Any = [] if chats else ""
            columns = [[empty if value is None else value for value in column] for column in columns]
        present = np.flatnonzero(valid).tolist()
        if len(present) < len(rows):
            columns = [[column[row] for row in present] for column in columns]
        if chats:
            whole = self._conversations(rows, present, columns)
            return valid, whole, replace(self.ends, prefix=(), suffix=()).apply(whole)  # the template writes those
        if self._pairing:
            pairs = self._pairing.join(self.encoder.encode(columns[0]), self.encoder.encode(columns[1]), self.ends)
            return valid, pairs, pairs
        if len(columns) == 1:
            whole = self.encoder.encode(columns[0])
        else:
            whole = self._completed(columns[0], [prompt + completion for prompt, completion in zip(*columns)])
        return valid, whole, self.ends.apply(whole)

    def _values(self, rows: Rows, name: str, as_json: bool) -> list[Any]:
        if name not in rows.schema.names:
            return [None] * len(rows)
        values = rows.named(name)
        read: Callable[[pa.ChunkedArray], list[Any]] = as_written if as_json else pa.ChunkedArray.to_pylist
        try:
            return read(values)
        except ValueError:
            for row in range(len(values)):
                try:
                    read(values[row : row + 1])
                except ValueError as error:
                    expected = "UTF-8" if isinstance(error, UnicodeError) else "JSON"
                    raise ValueError(
                        f"{STAGE}: column {name!r} is not valid {expected} at {rows.origin()(row)}: {error}."
                    ) from None
            raise

    def _conversations(self, rows: Rows, present: list[int], columns: list[list[Any]]) -> Tokens:
        template = self._template
        paired = len(columns) > 1
        tools = self._values(rows, TOOLS, as_json=True)
        arguments = self._values(rows, ARGUMENTS, as_json=True)
        systems = self._values(rows, SYSTEM, as_json=False)
        rendered: list[tuple[Any, Any]] = []
        for row, *values in zip(present, *columns):
            try:
                if self._options.parses:
                    values = list(map(parsed, values, self._options.columns))
                if self._options.as_stored:
                    chats = [Chat(messages, {"tools": None}) for messages in values]
                else:
                    values[0] = with_system(values[0], systems[row])
                    chats = [template.chat(messages, tools[row], arguments[row]) for messages in values]
                rendered.append(template.completed(*chats) if paired else template.answers(*chats))
            except Exception as error:  # a template may raise anything
                names = " and ".join(map(repr, self._options.columns))
                where = rows.origin()(row)
                raise ValueError(f"{STAGE} can't use the conversation in {names} at {where}. {error}") from error
        firsts, seconds = ([pair[side] for pair in rendered] for side in (0, 1))
        if paired:
            return self._completed(firsts, seconds)
        return self.encoder.encode_spans(firsts, seconds)

    def _completed(self, prompts: list[str], wholes: list[str]) -> Tokens:
        """As in TRL, the completion starts at the first token that the prompt alone doesn't have."""
        tokens = self.encoder.encode(wholes)
        shared = np.zeros(len(wholes), np.int64)
        for number, (prompt, whole) in enumerate(zip(self.encoder.encode(prompts).rows(), tokens.rows())):
            size = min(len(prompt), len(whole))
            differences = np.flatnonzero(prompt[:size] != whole[:size])
            shared[number] = differences[0] if len(differences) else size
        return tokens._replace(mask=middles(shared, tokens.lengths - shared, 0))


def _lists(kind: pa.DataType, items: np.ndarray, lengths: np.ndarray, valid: np.ndarray) -> pa.Array:
    """`lengths` has only the valid rows."""
    if len(items) >= 1 << 31:
        raise ValueError(f"{STAGE} can't hold {len(items):,} tokens at once. Split the texts, or use smaller batches.")
    sizes = np.zeros(len(valid), np.int64)
    sizes[valid] = lengths
    return kinds.list_array(kind, arrow_integers(items), sizes, valid)
