"""The classes that folders name. The training split numbers them, so that no other split can shift a label."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Mapping, Sequence

from ..._storage.store import File, Store
from ..._util.parallel import in_parallel
from ..files.listed import folder_of, path_of
from ..files.splits import is_training
from .formats import format_of_name
from .splits import FolderNames, shared_depth, split_word, splits_among, training_splits

#: The class of a file in a split that has none.
UNLABELLED = ""


def class_depth(ways: Collection[FolderNames], known: Collection[str] = ()) -> int:
    """Where most of the known classes are. Else where the ways first differ; or the last folder, if they don't."""
    found = [len(names_at(ways, depth).intersection(known)) for depth in range(max(map(len, ways)))]
    if any(found):
        return found.index(max(found))
    depth = shared_depth(ways)
    if depth and all(len(way) == depth for way in ways):
        return depth - 1
    return depth


def names_at(ways: Collection[FolderNames], depth: int) -> set[str]:
    return {way[depth] for way in ways if len(way) > depth}


def _classes_of(split: Mapping[FolderNames, FolderNames], known: Collection[str] = ()) -> dict[FolderNames, str]:
    depth = class_depth(split.values(), known)
    return {way: rest[depth] for way, rest in split.items() if len(rest) > depth}


def labelled(
    splits: Mapping[str, Mapping[FolderNames, FolderNames]],
    chosen: Sequence[str],
    given: Sequence[str] | None,
    where: str,
) -> tuple[dict[FolderNames, str], list[str]]:
    """The class of each folder of the chosen splits that has one, and the classes in the order of their numbers."""
    known = _reference(splits, chosen) if given is None else list(given)
    labels: dict[FolderNames, str] = {}
    for name in chosen:
        own = _classes_of(splits[name], known)
        names = set(own.values())
        if known and len(names) < 2 and names.isdisjoint(known):  # Such as test/images.
            own = dict.fromkeys(splits[name], UNLABELLED)
        labels |= own
    added = sorted(set(labels.values()).difference(known, [UNLABELLED]))
    if given is not None and added:
        raise ValueError(f"classes= must name every class of {where}, and lacks {added[:5]}.")
    return labels, known + added


def _reference(splits: Mapping[str, Mapping[FolderNames, FolderNames]], chosen: Sequence[str]) -> list[str]:
    """The classes of the training splits; or else of the split that has most, among those like the chosen ones."""
    classes = {name: set(_classes_of(splits[name]).values()) for name in sorted(splits)}
    if trained := set().union(*(classes[name] for name in training_splits(splits))):
        return sorted(trained)
    own = set().union(*(classes[name] for name in chosen))
    alike = [names for name, names in classes.items() if name in chosen or split_word(name) or names & own]
    most = max(alike, key=len)
    return sorted(most)


def beside_training(file: File, label: str, classes: list[str]) -> list[str]:
    """For a held-out split that is read by its own path: its classes, as the training split beside it numbers them.

    `file` is one of the class `label`. An unlabelled split has none.
    """
    names = folder_of(file).split("/")
    home = names[: len(names) - 1 - names[::-1].index(label)]
    store, own = file.store, set(classes)
    try:
        training = _training_folder(store, home)
        if training is None or _classes_in(store, "/".join(home), own, file) - own:
            return classes  # Where only some classes are read, the same are of the training split.
        found = set(store.subfolders(training))
        if found.isdisjoint(own):
            return classes if len(own) > 1 or len(found) < 2 else []
        trained = _classes_in(store, training, own, file)
    except PermissionError:  # Credentials may reach no higher than the folder that was named.
        return classes
    return sorted(trained) + sorted(own - trained)


def _training_folder(store: Store, home: list[str]) -> str | None:
    """What `home` is in the training split: seg_train/seg_train for seg_test/seg_test."""
    for depth, name in enumerate(home):
        word = split_word(name)
        if word is None or is_training(word) or depth < max(1, len(home) - 3):
            continue
        parent = "/".join(home[:depth]) or "/"
        if not store.is_folder(parent):  # HTTP has none.
            return None
        for other in training_splits(store.subfolders(parent)):
            folder = "/".join([*home[:depth], *(other if each == name else each for each in home[depth:])])
            if splits_among([name, other]) and store.is_folder(folder):
                return folder
    return None


def _classes_in(store: Store, folder: str, known: set[str], like: File) -> set[str]:
    """Its subfolders that are known classes, or hold files of the same kind. Only the others are looked into."""
    kind = format_of_name(path_of(like))

    def is_class(name: str) -> bool:
        if name in known:
            return True
        return any(format_of_name(path_of(file)) == kind for file in store.walk(posixpath.join(folder, name)))

    names = [name for name in store.subfolders(folder) if not name.startswith(".")]
    found = in_parallel(is_class, names, "Finding classes", not store.local)
    return {name for name, is_one in zip(names, found) if is_one}
