"""Train, validation and test splits, as paths name them."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from ..._arrow.expressions import mentioned_columns
from ..._util.warn import warn
from ..request import Request
from .listed import Listed, base_name, below, folder_of, some_names

_FIRST_WORDS = "train|training|validation|valid|val|dev|test|testing|eval|evaluation"
_WORDS = f"{_FIRST_WORDS}|validate|hold[-_]?out|held[-_]?out"
_WHOLE = re.compile(_WORDS, re.I)
# A word ends at a separator, a digit, a capital (TrainData), or a usual ending (trainset).
_END = r"(?:(?i:set|data|split)?(?=[-_. 0-9+()]|$)|(?<=[a-z])(?=[A-Z]))"
_INSIDE = re.compile(rf"(?:^|[-_. (])((?i:{_WORDS})){_END}")
# It may also begin at a capital, as in fraudTrain and KDDTest+.
_AT_CAPITAL = re.compile(rf"(?:^|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]))((?i:{_WORDS})){_END}")
_SHARD = re.compile(r"(.+)-[0-9]{5}-of-[0-9]{5}(?![0-9])")
_ANY_SIGN = re.compile(f"{_WORDS}|-of-")
_FIRST_WHOLE = re.compile(_FIRST_WORDS, re.I)
_FIRST_INSIDE = re.compile(rf"(?:^|[-_. ])({_FIRST_WORDS})(?=[-_. 0-9]|$)", re.I)
_HELD_OUT_NAME = re.compile(rf"(?!train)({_WORDS})([-_][0-9][^.]*)?\.", re.I)
#: The `split=` that reads them together.
ALL = "all"
TOGETHER = f'To read them together, pass split="{ALL}".'


class _Word(NamedTuple):
    """A split's name within a path."""

    text: str
    #: The number of the folder that has it; -1 for the file's name.
    place: int
    #: Whether it is a folder's whole name, which outweighs any other word.
    whole: bool


def words_in(name: str) -> list[str]:
    """The words for splits in the name of a file or a folder. SemEval_train has only one."""
    return _INSIDE.findall(name) or _AT_CAPITAL.findall(name)


def _word_finder(paths: list[list[str]]) -> Callable[[str], list[str]]:
    """HumanEval names no split, unless other names show that capitals begin such words here."""
    names = {name for path in paths for name in path if not _INSIDE.search(name)}
    words = {word.lower() for name in names for word in _AT_CAPITAL.findall(name)}
    return words_in if words - {"eval", "evaluation", "dev"} else _INSIDE.findall


def pick_split(available: Sequence[str], split: str | None, where: str) -> str:
    if split is None and len(available) == 1:
        return available[0]
    if split is None:
        raise ValueError(choose_one(available, where))
    if split not in available:
        found = f"Its splits are {list(available)}." if available else "It has no splits, so leave split= out."
        raise ValueError(f"There is no split {split!r} in {where}. {found}")
    return split


def choose_one(available: Sequence[str], where: str) -> str:
    return f"{where} has the splits {list(available)}. Choose one with split=."


def pick_files(
    listed: list[Listed], request: Request, root: str, where: str, dicts: Collection[str] = ()
) -> list[Listed]:
    """The files of one split. Without `split`, all of them, unless that would mix splits.

    Every subfolder of a folder in `dicts` is a split.
    """
    split = request.split
    relative = [below(root, item.file) for item in listed]
    if split is None and not dicts and not _ANY_SIGN.search("/".join(relative).lower()):
        return listed
    paths = [path.split("/") for path in relative]
    plain = [by_first_word(path, split) for path in paths]
    keys = _split_keys(paths, split)
    if split == ALL and ALL not in plain:
        return listed
    if split is None and request.filter is not None and mentioned_columns(request.filter, keys):
        return listed
    find = _word_finder(paths)
    words = _telling([_words_in(path, root, dicts, keys, find) for path in paths], paths)
    names = [_split_of(path, own) for path, own in zip(paths, words)]
    if split is None:
        if len(_distinct(names)) > 1:
            raise ValueError(f"{choose_one(_distinct(names), where)} {TOGETHER}")
        _refuse_held_out(listed, TOGETHER)
        _check_mixing(listed, names, words, where)
        return listed

    chosen = _choose(split, names, plain, words)
    if not any(chosen):
        pick_split(_distinct(names), split, where)
    picked = [item for item, keep in zip(listed, chosen) if keep]
    if is_training(split):
        shared = posixpath.commonpath([folder_of(item.file) for item in picked])
        _refuse_held_out(picked, f"To read it too, pass the glob {picked[0].file.store.name(shared) + '/**'!r}.")
    _warn_of_doubts(listed, chosen, words, split)
    return picked


def _refuse_held_out(listed: list[Listed], remedy: str) -> None:
    """A file named test.parquet is held out, even in a folder named train."""
    files = [item.file for item in listed if _HELD_OUT_NAME.match(base_name(item.file))]
    in_training = [file for file in files if any(map(is_training, words_in(posixpath.basename(folder_of(file)))))]
    if in_training and len(files) < len(listed):
        raise ValueError(
            f"{some_names(in_training)} seems to be held out, but lies among the training split's files. Move it, or "
            f"pass a glob that leaves it out. {remedy}"
        )


def _distinct(names: Sequence[str | None]) -> list[str]:
    return sorted({name for name in names if name})


def by_first_word(path: list[str], asked: str | None) -> str | None:
    """The split that was asked for, if a folder or the file's stem is named so. Else the first that the path names."""
    *folders, name = path
    if asked is not None and (asked in folders or f"split={asked}" in folders or name.partition(".")[0] == asked):
        return asked
    for folder in folders:
        if _FIRST_WHOLE.fullmatch(folder):
            return folder
    found = _SHARD.match(name) or _FIRST_INSIDE.search(name)
    return found[1] if found else None


def _words_in(
    path: list[str], root: str, dicts: Collection[str], keys: Collection[str], find: Callable[[str], list[str]]
) -> list[_Word]:
    *folders, name = path
    words = []
    for place, folder in enumerate(folders):
        key, equals, value = folder.partition("=")
        if equals:
            if key in keys:
                words.append(_Word(value, place, True))
        elif _WHOLE.fullmatch(folder) or (dicts and posixpath.join(root, *folders[:place]) in dicts):
            words.append(_Word(folder, place, True))
        else:
            words += [_Word(text, place, False) for text in find(folder)]
    return words + [_Word(text, -1, False) for text in find(name)]


def _telling(words: list[list[_Word]], paths: list[list[str]]) -> list[list[_Word]]:
    """Drops the words that all files begin or end with, as in train_test_split/: those tell no file from another."""
    shared_folders = len(posixpath.commonprefix([path[:-1] for path in paths]))
    own_words = [[word for word in own if word.whole or not 0 <= word.place < shared_folders] for own in words]
    if any(own_words):
        words = own_words
    spellings = {tuple(word.text for word in own) for own in words if own}
    if len(spellings) < 2:
        return words
    spare = min(map(len, spellings)) - 1  # Each file keeps a word.
    first = min(spare, len(posixpath.commonprefix(list(spellings))))
    last = min(spare - first, len(posixpath.commonprefix([spelling[::-1] for spelling in spellings])))
    return [own[first : len(own) - last] for own in words]


def _split_of(path: list[str], words: list[_Word]) -> str | None:
    """Words that contradict each other are joined, so that the file is in neither's split."""
    texts = [word.text for word in words if word.whole]
    if not texts and (shard := _SHARD.match(path[-1])) and all(word.place < 0 for word in words):
        return shard[1]
    texts = texts or [word.text for word in words]
    if texts and texts[-1] in texts[:-1]:  # train_val_split_val
        return texts[-1]
    return "_".join(dict.fromkeys(texts)) or None


def _choose(split: str, names: list[str | None], plain: list[str | None], words: list[list[_Word]]) -> list[bool]:
    named_so = [name == split for name in plain]
    if not _INSIDE.search(split) and any(named_so):
        return named_so
    candidates = (
        [name == split for name in names],
        named_so,
        [name is not None and name.lower() == split.lower() for name in names],
        # What is not held out is for training.
        [split == "train" and any(words) and not own for own in words] if not _has_training(words) else [],
    )
    return next((chosen for chosen in candidates if any(chosen)), [])


def _has_training(words: list[list[_Word]]) -> bool:
    return any(is_training(word.text) for own in words for word in own)


def is_training(word: str) -> bool:
    return word.lower().startswith("train")


def _check_mixing(listed: list[Listed], names: list[str | None], words: list[list[_Word]], where: str) -> None:
    named = [item.file for item, own in zip(listed, words) if own]
    if named and len(named) < len(listed):
        [split] = _distinct(names)
        found = f"{where} has the split {split!r} ({some_names(named)}) beside files that name none"
        if not _has_training(words):
            raise ValueError(f'{found}. Pass split="train" for those, or split={split!r}. {TOGETHER}')
        warn(f'{found}, and all are read together. Choose with split={split!r} or split="{ALL}".')
    elif len(spellings := {frozenset(word.text for word in own) for own in words}) > 1:
        common = frozenset.intersection(*spellings)
        odd = [item.file for item, own in zip(listed, words) if any(word.text not in common for word in own)]
        warn(f"By name, {some_names(odd)} may be of another split than the rest, but is read. Choose with a glob.")


def _warn_of_doubts(listed: list[Listed], chosen: list[bool], words: list[list[_Word]], split: str) -> None:
    asked = set(_INSIDE.findall(split.lower()))
    read, left_out, read_splits = [], [], set()
    for item, keep, own in zip(listed, chosen, words):
        texts = {word.text.lower() for word in own}
        if keep and (others := texts - asked - {split.lower()}):
            read.append(item.file)
            read_splits |= others
        elif not keep and len(texts) > 1 and split.lower() in texts and not any(word.whole for word in own):
            left_out.append(item.file)
    remedy = "To choose otherwise, pass a glob or a list and no split=."
    if read and (asked or len(read_splits) > 1):
        warn(f"split={split!r} reads {some_names(read)}, though those paths also name {sorted(read_splits)}. {remedy}")
    if left_out:
        warn(f"split={split!r} leaves out {some_names(left_out)}, as those paths also name another split. {remedy}")


def _split_keys(paths: list[list[str]], split: str | None) -> list[str]:
    """The keys of the Hive folders that are splits: split=test or set=holdout, but neither env=dev nor split=3."""
    values = defaultdict(set)
    for folder in {folder for path in paths for folder in path[:-1]}:
        key, equals, value = folder.partition("=")
        if equals:
            values[key].update(words_in(value))
    keys = [key for key, words in values.items() if len(words) > 1 and any(map(is_training, words))]
    if split is not None or values["split"]:
        keys.append("split")
    return keys
