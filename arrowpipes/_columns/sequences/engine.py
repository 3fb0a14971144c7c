"""fastokens, which gives the ids of a byte-level BPE tokenizer dozens of times faster than tokenizers 0.x does.

It serves only the kinds of tokenizer for which tests/flow/test_engine.py shows that the ids are the same. It gets the
bare model and the rule for words. A text that needs more, or that it is known to get wrong, is left to the tokenizer.
"""

from __future__ import annotations

import functools
import json
import os
import re
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from .tokens import Tokens

NAME = "fastokens"
_THREADS = "FASTOKENS_BPE_THREADS"
_MODEL = ',"model":{'
_SHORT_FORMS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
#: The patterns for which it has a scanner. It would give others to a regex library with other Unicode tables.
PATTERNS = {
    "Llama 3": rf"{_SHORT_FORMS}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}",
    "Qwen 2": rf"{_SHORT_FORMS}|{_LEAD}\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}",
    "Qwen 3.5": rf"{_SHORT_FORMS}|{_LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACES}",
    "gpt-oss": (
        rf"{_LEAD}{_UPPER}*{_LOWER}+{_SHORT_FORMS}?|{_LEAD}{_UPPER}+{_LOWER}*{_SHORT_FORMS}?|\p{{N}}{{1,3}}"
        rf"| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"
    ),
    "Tekken": (
        rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"
    ),
}
_EACH_DIGIT = {"type": "Digits", "individual_digits": True}
_DIGITS = "0123456789"
_FLAGS = ("lstrip", "rstrip", "single_word", "normalized")
#: Only a regex engine takes the long s for an s without case.
_LONG_S = "'\u017f"
_HARD_TEXT = (
    "Don't\t'd WE'LL  1234567 x_y/\r\n\n HTTPServer|\x0b\x0c|caf\u00e9\u00a0\u00a0\u65e5\u672c\u8a9e "
    "\u041f\u0440\u0438 \u0915\u093f \U0001f469\u200d\U0001f4bb\u200b\ufeff\u3000  7 ...\n    "
)


class Unsuited(Exception):
    """Why the engine doesn't serve a tokenizer."""


class Engine:
    """`tokenizer` is of tokenizers 0.x, and `source` its JSON."""

    def __init__(self, tokenizer: Any, source: str, splits_special: bool) -> None:
        head, _, model = source.partition(_MODEL)  # parsing the vocabulary would take as long as the rest
        settings = json.loads(head + "}")
        _check_model(tokenizer.model)
        if settings["normalizer"] not in (None, {"type": "NFC"}, {"type": "Sequence", "normalizers": []}):
            raise Unsuited("its normalizer is not NFC")
        self._composes = settings["normalizer"] == {"type": "NFC"}
        steps = _steps(settings["pre_tokenizer"])
        added = settings["added_tokens"]
        plain = _plain_tokens(added, splits_special)
        others = [token["content"] for token in added if token not in plain] if len(plain) < len(added) else []
        self._other_tokens = re.compile("|".join(map(re.escape, others))) if others else None
        self._other_characters = re.compile(_LONG_S)
        if steps[:1] == [_EACH_DIGIT]:
            # It has no scanner for this rule, but an added token splits a text in the same way.
            steps = steps[1:]
            plain = plain + _digit_tokens(tokenizer)
            self._other_characters = re.compile(f"{_LONG_S}|{_other_digits()}")
        _check_words(steps)
        bare = {
            "added_tokens": [token | dict.fromkeys(_FLAGS, False) for token in plain],
            "pre_tokenizer": steps[0] if len(steps) == 1 else {"type": "Sequence", "pretokenizers": steps},
        }
        self._engine = _started(json.dumps(bare)[:-1] + _MODEL + model)
        self._added = [token["content"] for token in plain]

    def check(self, tokenizer: Any) -> None:
        """Raises unless it gives the tokenizer's ids for hard text, the added tokens and a sample of the vocabulary."""
        size = tokenizer.get_vocab_size(with_added_tokens=False)
        words = tokenizer.decode(list(range(0, size, size // 500 + 1)))
        texts = [*_HARD_TEXT.split("|"), " a".join(self._added), "".join(self._added), *words.split("\n")]
        served = [(text, tokens.ids) for text in filter(self.serves, texts) if (tokens := self.encode([text]))]
        if not served or any(
            ids.tolist() != tokenizer.encode(text, add_special_tokens=False).ids for text, ids in served
        ):
            raise Unsuited("a check gave other ids")

    def serves(self, text: str) -> bool:
        if self._other_tokens and self._other_tokens.search(text):
            return False
        if text.isascii():
            return True
        if self._composes and not unicodedata.is_normalized("NFC", text):
            return False
        return not self._other_characters.search(text)

    def encode(self, texts: list[str]) -> Tokens | None:
        """None if it refuses a text, as it does one with a byte that the vocabulary lacks."""
        try:
            ids, offsets = self._engine.encode_batch_flat(texts)
        except ValueError:
            return None
        return Tokens(np.frombuffer(ids, np.int32), np.diff(np.frombuffer(offsets, np.int64)))


def _check_model(model: Any) -> None:
    if type(model).__name__ != "BPE":
        raise Unsuited("its model is not BPE")
    if model.dropout or model.continuing_subword_prefix or model.end_of_word_suffix or model.byte_fallback:
        raise Unsuited("its BPE has dropout, marks on words or a fallback to bytes")


def _steps(pre_tokenizer: dict[str, Any] | None) -> list[dict[str, Any]]:
    if pre_tokenizer is None:
        return []
    return pre_tokenizer.get("pretokenizers", [pre_tokenizer])


def _check_words(steps: list[dict[str, Any]]) -> None:
    """It knows GPT-2's rule, which is the pre-tokenizer's own, and those of `PATTERNS`."""
    if not steps or steps[-1]["type"] != "ByteLevel" or steps[-1]["add_prefix_space"]:
        raise Unsuited("it is not byte-level, or puts a space before each text")
    known: list[list[Any]] = [[]]
    if not steps[-1]["use_regex"]:
        splits = ({"type": "Split", "pattern": {"Regex": each}, "behavior": "Isolated"} for each in PATTERNS.values())
        known = [[split | {"invert": False}] for split in splits]
    if steps[:-1] not in known:
        raise Unsuited("it has its own rule for words")


def _plain_tokens(added: list[dict[str, Any]], splits_special: bool) -> list[dict[str, Any]]:
    """The added tokens that stand for their text wherever it occurs.

    Normalized ones are looked for after the others, so they are plain only if there are no others.
    """
    in_one_round = len({token["normalized"] for token in added}) == 1
    return [
        token
        for token in added
        if not (token["lstrip"] or token["rstrip"] or token["single_word"] or (splits_special and token["special"]))
        and (not token["normalized"] or (in_one_round and token["content"].isascii()))
    ]


def _digit_tokens(tokenizer: Any) -> list[dict[str, Any]]:
    ids = [tokenizer.token_to_id(digit) for digit in _DIGITS]
    if None in ids:
        raise Unsuited("its vocabulary lacks a digit")
    return [{"id": number, "content": digit, "special": False} for number, digit in zip(ids, _DIGITS)]


@functools.cache
def _other_digits() -> str:
    """A pattern for numerals outside ASCII. Scripts beyond 16 bits gain some with each Unicode, so all are taken."""
    numerals = "".join(each for each in map(chr, range(0x80, 0x10000)) if unicodedata.category(each)[0] == "N")
    return f"[{numerals}\U00010000-\U0001f1e5\U0001fb00-\U0001ffff]"


def _started(source: str) -> Any:
    """The pipe's threads call it, so it gets none of its own. It reads that setting once, at its first batch."""
    try:
        import fastokens
    except ImportError:
        raise Unsuited("the extra 'speed' is not installed") from None
    given = _THREADS in os.environ
    os.environ.setdefault(_THREADS, "1")
    try:
        # It frees millions of small blocks. In this thread's heap, they would make its later allocations stall.
        with ThreadPoolExecutor(1) as thread:
            engine = thread.submit(fastokens.Tokenizer.from_json_str, source).result()
        engine.encode_batch_flat(["a", "b"])
    except ValueError as error:
        raise Unsuited(str(error)) from None
    finally:
        if not given:
            del os.environ[_THREADS]
    return engine
