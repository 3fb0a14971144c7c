"""The folders of images or clips that are splits. File names never are, and a class may be called "train"."""

from __future__ import annotations

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from ..files.splits import ALL, TOGETHER, choose_one, is_training, pick_split, words_in

#: The names of the folders on the way to a file.
FolderNames = tuple[str, ...]
_FILLER = re.compile(r"[-_.= 0-9]+|data|set|split|images?|imgs?|audio|clips")


def split_word(name: str) -> str | None:
    words = words_in(name.replace("=", " "))
    return words[0].lower() if len(words) == 1 else None


def _rest(name: str) -> str:
    return _FILLER.sub("", name.lower().replace(split_word(name) or "", "", 1))


def splits_among(names: Iterable[str]) -> set[str]:
    """Those that differ in their split's word alone: seg_train and seg_test, but not bullet_train and test_tube."""
    alike = defaultdict(set)
    for name in filter(split_word, names):
        alike[_rest(name)].add(name)
    return {name for group in alike.values() if len(set(map(split_word, group))) > 1 for name in group}


def shared_depth(ways: Collection[FolderNames]) -> int:
    return len(os.path.commonprefix(list(ways)))  # noqa: RUF071 (lists of names)


def divided(
    ways: Collection[FolderNames], split: str | None, classes: Collection[str]
) -> dict[str, dict[FolderNames, FolderNames]]:
    """For each split, its folders, each with the part of its way that may name a class. "" has those of no split."""
    shared = shared_depth(ways)
    above = next(iter(ways))[:shared]
    if split in above:
        return {split: {way: way[above.index(split) + 1 :] for way in ways}}
    depth, names = _split_folders(ways, shared, classes)
    first_names = {way[shared] for way in ways if len(way) > shared}
    if split in first_names - names:
        depth, names = shared, first_names
    if not names:
        if above and above[-1] not in classes and split_word(above[-1]) in (above[-1].lower(), split or ""):
            return {above[-1]: {way: way[shared:] for way in ways}}
        return {"": {way: way for way in ways}}
    others = "train" if len(names) == 1 and not training_splits(names) else ""
    splits: dict[str, dict[FolderNames, FolderNames]] = defaultdict(dict)
    for way in ways:
        if len(way) > depth and way[depth] in names:
            splits[way[depth]][way] = way[shared:depth] + way[depth + 1 :]
        else:
            splits[others][way] = way[shared:]
    return splits


def _split_folders(ways: Collection[FolderNames], shared: int, classes: Collection[str]) -> tuple[int, set[str]]:
    """The outermost: their depth and their names. They may also lie within each class, as in cat/train."""
    for depth in range(shared, max(map(len, ways))):
        by_parent = defaultdict(set)
        for way in ways:
            if len(way) > depth and way[depth] not in classes:
                by_parent[way[:depth]].add(way[depth])
        if names := set().union(*map(splits_among, by_parent.values())):
            return depth, names
    # One folder alone is a split if it repeats the classes beside it, as test/cat beside cat/, or if there are none.
    first_names = {way[shared] for way in ways if len(way) > shared}
    lone = {name for name in first_names.difference(classes) if split_word(name) and not _rest(name)}
    if len(first_names) > 1:
        lone &= {way[shared] for way in ways if len(way) > shared + 1 and way[shared + 1] in first_names - lone}
    return shared, {name for name in lone if not _is_training_folder(name)}


def has_splits_within_classes(split: Mapping[FolderNames, FolderNames]) -> bool:
    return any(way[len(way) - len(rest) :] != rest for way, rest in split.items())


def _is_training_folder(name: str) -> bool:
    return is_training(split_word(name) or "")


def training_splits(names: Iterable[str]) -> list[str]:
    return sorted(filter(_is_training_folder, names))


def choose(splits: Collection[str], split: str | None, root: str, where: str) -> list[str]:
    """The splits to read."""
    names = sorted(filter(None, splits))
    if split in names:
        return [split]
    if split == ALL or (split is None and len(names) < 2):
        return list(splits)
    if split is None:
        raise ValueError(f"{choose_one(names, where)} If they are classes, name all classes with classes=. {TOGETHER}")
    by_word = [name for name in names if split_word(name) == split.lower()]
    if len(by_word) == 1:
        return by_word
    own_name = posixpath.basename(root)
    if len(names) < 2 and split in (own_name, split_word(own_name)):
        return list(splits)
    return [pick_split(names, split, where)]
