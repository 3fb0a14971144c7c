"""Two texts in one row, as a tokenizer such as BERT's joins them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .tokens import Ends, Tokens

TOKEN_TYPES = "token_type_ids"


@dataclass(frozen=True)
class Pairing:
    #: The special ids before, between and after the texts, each with its token type.
    before: list[tuple[int, int]]
    between: list[tuple[int, int]]
    after: list[tuple[int, int]]
    #: The token types of the two texts.
    types: tuple[int, int]

    @classmethod
    def of(cls, ids: list[int], types: list[int], plain: list[int], ends: Ends) -> Pairing | None:
        """From a tokenizer's result for the text `plain` paired with itself. None if it has no separator."""
        size = len(plain)
        starts = [start for start in range(len(ids)) if ids[start : start + size] == plain]
        if len(starts) != 2:
            return None
        first, second = starts
        separator = tuple(ids[first + size : second])
        # Llama's tokenizer only frames each text as it does a single one.
        if not separator or (ends.prefix and separator == ends.suffix + ends.prefix):
            return None
        typed = list(zip(ids, types))
        return cls(typed[:first], typed[first + size : second], typed[second + size :], (types[first], types[second]))

    def framed(self, add_special_tokens: bool, eos: int | None) -> Pairing:
        pairing = self if add_special_tokens else replace(self, before=[], between=[], after=[])
        if eos is None or (pairing.after and pairing.after[-1][0] == eos):
            return pairing
        return replace(pairing, after=[*pairing.after, (eos, self.types[1])])

    def join(self, firsts: Tokens, seconds: Tokens, ends: Ends) -> Tokens:
        before, between, after = (
            np.array(each, np.int32).reshape(-1, 2).T for each in (self.before, self.between, self.after)
        )
        ids, types = [], []
        for first, second in zip(firsts.rows(), seconds.rows()):
            if ends.max_length:
                room = ends.max_length - len(self.before) - len(self.between) - len(self.after)
                first, second = _longest_first(first, second, max(room, 0), ends.keeps_end)
            ids.append(np.concatenate([before[0], first, between[0], second, after[0]]))
            of_first, of_second = np.full(len(first), self.types[0]), np.full(len(second), self.types[1])
            types.append(np.concatenate([before[1], of_first, between[1], of_second, after[1]]))
        return Tokens.of_arrays(ids)._replace(types=Tokens.of_arrays(types).ids)


def _longest_first(first: np.ndarray, second: np.ndarray, room: int, keeps_end: bool) -> list[np.ndarray]:
    """As in the tokenizers library, the shorter text keeps up to half of the room, and the other gets the rest."""
    if len(first) > len(second):
        return _longest_first(second, first, room, keeps_end)[::-1]
    short = min(len(first), room // 2)
    long = min(len(second), room - short)
    if keeps_end:
        return [first[len(first) - short :], second[len(second) - long :]]
    return [first[:short], second[:long]]
