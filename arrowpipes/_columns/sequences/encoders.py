"""Three libraries' tokenizers behind one call, from strings to one array of ids."""

from __future__ import annotations

import copy
import json
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np

from ..._arrow.digests import digest
from ..._plan.ranges import offsets_of
from ..._util.cached import cached_property
from ..._util.threads import is_pool_thread
from . import engine
from .pairs import Pairing
from .tokens import Ends, TextSpan, Tokens, overlapping

STAGE = "arrow_tokenize"
#: Its ids tell apart tokenizers that have one vocabulary and other rules. States record them, so it never changes.
_PROBE = "  Don't\tSTOP: café, naïve 1234567 x_y\n\n日本語 Привет 🙂 "
_PROBED_IDS = 256
#: tokenizers 1.x gives int64. Joined in so many parts, its copies stay in the CPU's cache.
_JOINS = 8


class Encoder(ABC):
    """It leaves the user's tokenizer as it was, and doesn't follow later changes to it."""

    #: The library that does the work.
    engine: str
    #: Whether it is Python's work, which gains nothing from threads.
    holds_gil = False
    #: What the tokenizer itself does at a text's ends, and plain values that tell its vocabulary from others.
    own_ends: Ends
    _vocabulary: Any

    @abstractmethod
    def encode(self, texts: list[str]) -> Tokens:
        """With no special tokens added, no truncation and no padding. Several threads may call it at once."""

    def encode_spans(self, texts: list[str], spans: Sequence[Sequence[TextSpan]]) -> Tokens:
        """The same, with a mask of the tokens that have a part in their text's spans."""
        raise NotImplementedError

    def pairing(self) -> Pairing | None:
        """How the tokenizer joins two texts; None if it puts no separator between them."""
        return None

    def _pairing_in(self, ids: list[int], types: list[int]) -> Pairing | None:
        """These are for the probe, paired with itself."""
        return Pairing.of(ids, types, self.encode([_PROBE]).ids.tolist(), self.own_ends)

    def ends(self, add_special_tokens: bool, eos: int | None, max_length: int | None) -> Ends:
        ends = replace(self.own_ends, max_length=max_length or self.own_ends.max_length)
        if not add_special_tokens:
            ends = replace(ends, prefix=(), suffix=())
        if eos is not None and ends.suffix[-1:] != (eos,):
            ends = replace(ends, suffix=(*ends.suffix, eos))
        return ends

    def fingerprint(self, ends: Ends) -> str:
        """Made from behaviour, not from files, so that it survives an upgrade of the library or another engine."""
        long_text = "a b " * 5000  # shows where the tokenizer truncates
        return digest(self._vocabulary, ends.apply(self.encode([_PROBE, long_text])).ids)[:12]

    def _learn_ends(self, framed: list[int], max_length: int | None, side: str) -> None:
        """`framed` is the probe with the tokenizer's special tokens."""
        plain = self.encode([_PROBE]).ids.tolist()
        for start in range(len(framed) - len(plain) + 1):
            stop = start + len(plain)
            if framed[start:stop] == plain:
                self.own_ends = Ends(tuple(framed[:start]), tuple(framed[stop:]), max_length, side.lower() == "left")
                return
        raise ValueError(f"{STAGE} needs a tokenizer that adds special tokens only before and after a text.")


def encoder_for(tokenizer: Any) -> Encoder:
    """The libraries are not imported here: whoever made the tokenizer has done so."""
    if _is(tokenizer, "tokenizers", "CompiledTokenizer"):
        settings = json.loads(tokenizer.__reduce__()[1][0])  # no attribute tells how it truncates
        return _Compiled(tokenizer, settings["truncation"] or {})
    if _is(tokenizer, "tokenizers", "Tokenizer") and hasattr(tokenizer, "compile"):
        truncation = {key: getattr(tokenizer.truncation, key, None) for key in ("max_length", "direction")}
        return _Compiled(tokenizer.compile(), truncation)
    if _is(tokenizer, "tokenizers", "Tokenizer"):
        return _Uncompiled(tokenizer, tokenizer.encode_special_tokens, tokenizer.truncation or {})
    if is_from_transformers(tokenizer) and tokenizer.is_fast:
        # Its backend keeps the truncation of the last call, which is not the tokenizer's own.
        truncation = {"direction": tokenizer.truncation_side}
        encoder = _Uncompiled(tokenizer.backend_tokenizer, tokenizer.split_special_tokens, truncation)
        encoder._vocabulary = _sampled_from_transformers(tokenizer)
        return encoder
    if is_from_transformers(tokenizer):
        return _InPython(tokenizer)
    if _is(tokenizer, "tiktoken", "Encoding"):
        return _Tiktoken(tokenizer)
    raise TypeError(
        f"{STAGE} needs a tokenizers.Tokenizer, a tokenizer of transformers or a tiktoken.Encoding, not a "
        f"{type(tokenizer).__name__}. Load it first, as in tokenizers.Tokenizer.from_pretrained(name)."
    )


def is_from_transformers(tokenizer: Any) -> bool:
    return _is(tokenizer, "transformers.tokenization_utils_base", "PreTrainedTokenizerBase")


def _is(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def stop_library_threads() -> None:
    """For this whole process: tokenizers has no setting for one call."""
    if set_max_threads := getattr(sys.modules.get("tokenizers"), "set_max_threads", None):
        set_max_threads(1)
    elif os.environ.get("TOKENIZERS_PARALLELISM") != "false":
        os.environ["TOKENIZERS_PARALLELISM"] = "false"


@contextmanager
def _without_library_threads() -> Iterator[None]:
    """For tokenizers 1.x, whose threads would crowd ours. Of calls that overlap, the first puts the setting back."""
    import tokenizers

    before = tokenizers.get_max_threads()
    if before > 1:
        tokenizers.set_max_threads(1)
    try:
        yield
    finally:
        if before > 1:
            tokenizers.set_max_threads(before)


def _sampled(size: int, token_of: Callable[[int], Any], added: dict[int, Any]) -> Any:
    spread = [token_of(number) for number in range(0, size, size // _PROBED_IDS + 1)]
    return size, spread, sorted((number, token.content) for number, token in added.items())


def _sampled_from_transformers(tokenizer: Any) -> Any:
    return _sampled(len(tokenizer), tokenizer.convert_ids_to_tokens, tokenizer.added_tokens_decoder)


class _Compiled(Encoder):
    """tokenizers 1.x."""

    engine = "tokenizers"

    def __init__(self, compiled: Any, truncation: dict[str, Any]) -> None:
        self._compiled = compiled
        self._vocabulary = _sampled(compiled.get_vocab_size(), compiled.id_to_token, compiled.added_tokens)
        framed = compiled.encode(_PROBE, padding=None, truncation=None).ids
        self._learn_ends(framed, truncation.get("max_length"), truncation.get("direction") or "right")

    def pairing(self) -> Pairing | None:
        if self.own_ends.suffix:
            raise ValueError(
                f"{STAGE} can't tell how a compiled tokenizer joins a pair of texts. Pass one of transformers. If the "
                "columns are a prompt and its completion, pass mask_name='loss_mask'."
            )
        return None

    def encode(self, texts: list[str]) -> Tokens:
        with _without_library_threads() if is_pool_thread() else nullcontext():
            encodings = self._compiled.encode_batch(texts, add_special_tokens=False, padding=None, truncation=None)
        lengths = np.array(list(map(len, encodings)), np.int64)
        offsets = offsets_of(lengths)
        ids = np.empty(offsets[-1], np.int32)
        step = len(texts) // _JOINS + 1
        for first in range(0, len(texts), step):
            arrays: list[Any] = [np.from_dlpack(each.ids_dlpack) for each in encodings[first : first + step]]
            # `np.concatenate` would let go of the GIL for each text, and have to wait for it.
            ids[offsets[first] : offsets[first + len(arrays)]] = np.frombuffer(b"".join(arrays), np.int64)
        return Tokens(ids, lengths)


class _Uncompiled(Encoder):
    """tokenizers 0.x, behind the fast engine where that serves."""

    def __init__(self, tokenizer: Any, splits_special: bool, truncation: dict[str, Any]) -> None:
        self._source = tokenizer.to_str()
        self._splits_special = splits_special
        self._vocabulary = _sampled(
            tokenizer.get_vocab_size(), tokenizer.id_to_token, tokenizer.get_added_tokens_decoder()
        )
        # Making a copy takes long, and with the engine it may never be needed.
        if tokenizer.padding or tokenizer.truncation or tokenizer.encode_special_tokens != splits_special:
            tokenizer = self._copy()
        self._fast = self._checked_engine(tokenizer)
        self.engine = engine.NAME if self._fast else "tokenizers"
        self._learn_ends(
            tokenizer.encode(_PROBE).ids, truncation.get("max_length"), truncation.get("direction", "right")
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_fast", "_own", "_sizes")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._fast = self._checked_engine(self._own) if self.engine == engine.NAME else None

    def _copy(self) -> Any:
        import tokenizers

        tokenizer = tokenizers.Tokenizer.from_str(self._source)
        if isinstance(tokenizer.model, tokenizers.models.Unigram):
            # The library's parser gets some scores' last bit wrong, and that decides ties, as in T5's "----".
            model = json.loads(self._source)["model"]
            pieces = list(map(tuple, model["vocab"]))
            tokenizer.model = tokenizers.models.Unigram(pieces, model["unk_id"], model["byte_fallback"])
        tokenizer.encode_special_tokens = self._splits_special
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    @cached_property
    def _own(self) -> Any:
        import tokenizers

        tokenizer = self._copy()
        tokenizer.post_processor = tokenizers.processors.Sequence([])  # some trim the tokens' offsets
        return tokenizer

    def pairing(self) -> Pairing | None:
        encoding = self._copy().encode(_PROBE, _PROBE)
        return self._pairing_in(encoding.ids, encoding.type_ids)

    def _checked_engine(self, tokenizer: Any) -> engine.Engine | None:
        try:
            fast = engine.Engine(tokenizer, self._source, self._splits_special)
            fast.check(tokenizer)
        except engine.Unsuited:
            return None
        return fast

    def encode(self, texts: list[str]) -> Tokens:
        served = [self._fast is not None and self._fast.serves(text) for text in texts]
        if self._fast and all(served) and (tokens := self._fast.encode(texts)):
            return tokens
        rows = self._by_engine(texts, served)
        left = [number for number, row in enumerate(rows) if row is None]
        encodings = self._own.encode_batch_fast([texts[number] for number in left], add_special_tokens=False)
        tokens = Tokens.of_lists(each.ids for each in encodings)
        if len(left) == len(texts):
            return tokens
        for number, row in zip(left, tokens.rows()):
            rows[number] = row
        return Tokens.of_arrays(rows)

    def _by_engine(self, texts: list[str], served: list[bool]) -> list[Any]:
        """Each text's ids, or None where the tokenizer itself must give them."""
        if self._fast is None:
            return [None] * len(texts)
        chosen = [text for text, serves in zip(texts, served) if serves]
        if tokens := self._fast.encode(chosen):
            rows: Iterator[np.ndarray | None] = iter(tokens.rows())
        else:
            rows = (alone and alone.ids for alone in map(self._fast.encode, ([text] for text in chosen)))
        return [next(rows) if serves else None for serves in served]

    def encode_spans(self, texts: list[str], spans: Sequence[Sequence[TextSpan]]) -> Tokens:
        rows = self._by_engine(texts, [self._fast is not None and self._fast.serves(text) for text in texts])
        masks = [self._mask_by_bytes(*each) for each in zip(rows, texts, spans)]
        if left := [number for number, mask in enumerate(masks) if mask is None]:
            encodings = self._own.encode_batch([texts[number] for number in left], add_special_tokens=False)
            for number, encoding in zip(left, encodings):
                rows[number] = np.array(encoding.ids, np.int32)
                offsets = np.fromiter(chain.from_iterable(encoding.offsets), np.int64)
                masks[number] = overlapping(offsets[0::2], offsets[1::2], spans[number])
        return Tokens.of_arrays(rows)._replace(mask=np.concatenate([np.zeros(0, bool), *masks]))

    def _mask_by_bytes(self, ids: np.ndarray | None, text: str, spans: Sequence[TextSpan]) -> Any:
        """The engine gives no offsets, but its tokens are the text's bytes in a row. None if these are not."""
        if ids is None:
            return None
        sizes = self._sizes[ids]
        if not text.isascii():
            edges = [0, *chain.from_iterable(spans)]
            places = list(accumulate(len(text[start:stop].encode()) for start, stop in pairwise(edges)))
            spans = list(zip(places[0::2], places[1::2]))
        if sizes.sum() != len(text.encode()):
            return None
        stops = sizes.cumsum()
        return overlapping(stops - sizes, stops, spans)

    @cached_property
    def _sizes(self) -> np.ndarray:
        """By id, the token's bytes. A byte-level vocabulary has one character for each."""
        settings = json.loads(self._source)
        sizes = {number: len(token) for token, number in settings["model"]["vocab"].items()}
        sizes |= {token["id"]: len(token["content"].encode()) for token in settings["added_tokens"]}
        table = np.zeros(max(sizes) + 1, np.int64)
        table[list(sizes)] = list(sizes.values())
        return table


class _InPython(Encoder):
    """A tokenizer of transformers that is not fast."""

    engine = "transformers"
    holds_gil = True

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = copy.deepcopy(tokenizer)
        self._vocabulary = _sampled_from_transformers(tokenizer)
        self._learn_ends(self._tokenizer(_PROBE, verbose=False)["input_ids"], None, tokenizer.truncation_side)

    def pairing(self) -> Pairing | None:
        encoding = self._tokenizer(_PROBE, _PROBE, return_token_type_ids=True, verbose=False)
        return self._pairing_in(encoding["input_ids"], encoding["token_type_ids"])

    def encode(self, texts: list[str]) -> Tokens:
        return Tokens.of_lists(self._tokenizer.encode(text, add_special_tokens=False, verbose=False) for text in texts)


class _Tiktoken(Encoder):
    engine = "tiktoken"
    own_ends = Ends()

    def __init__(self, encoding: Any) -> None:
        self._encoding = encoding
        self._vocabulary = encoding.name, encoding.n_vocab

    def encode(self, texts: list[str]) -> Tokens:
        return Tokens.of_arrays([self._ids(text) for text in texts])

    def _ids(self, text: str) -> np.ndarray:
        """A special token's text is ordinary text. In tiktoken 0.9, `encode_to_numpy` can only refuse it, or use it."""
        try:
            return self._encoding.encode_to_numpy(text)
        except ValueError:
            return np.array(self._encoding.encode_ordinary(text), np.uint32)
