"""The names of classes, as the ClassLabel features of `datasets` give them."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from .features import ColumnPath, declared_features, kind_of, with_features


def _class_labels(feature: Any, path: ColumnPath) -> Iterator[tuple[ColumnPath, dict[str, Any]]]:
    """The ClassLabel features at any depth."""
    if isinstance(feature, list):
        for item in feature:
            yield from _class_labels(item, path)
    elif kind_of(feature) == "ClassLabel":
        if feature.get("names"):
            yield path, feature
    elif kind_of(feature):
        yield from _class_labels(feature.get("feature"), path)
    elif isinstance(feature, dict):
        for name, child in feature.items():
            yield from _class_labels(child, (*path, name))


def class_names(schema: pa.Schema) -> dict[ColumnPath, list[str]]:
    return {
        path: label["names"]
        for column, feature in declared_features(schema).items()
        for path, label in _class_labels(feature, (column,))
    }


def with_all_classes(features: Sequence[Any]) -> Any:
    """The first of a column's features, with the classes of all. The longest list of names keeps its numbers."""
    found: dict[ColumnPath, list[dict[str, Any]]] = {}
    joined = copy.deepcopy(features[0])
    for feature in [joined, *features[1:]]:
        for path, label in _class_labels(feature, ()):
            found.setdefault(path, []).append(label)
    if found and not any(_class_labels(joined, ())):  # The first has plain numbers.
        return with_all_classes(features[1:])
    for path, label in _class_labels(joined, ()):
        longest_first = sorted((each["names"] for each in found[path]), key=len, reverse=True)
        label["names"] = list(longest_first[0])
        for names in longest_first[1:]:
            known = set(label["names"])
            label["names"] += [name for name in names if name not in known]
        label.pop("num_classes", None)
    return joined


def numbered_as(schema: pa.Schema, other: pa.Schema) -> pa.Schema:
    """`schema`, whose labels have the classes of those in `other` first, and then the rest of their own."""
    features, firsts = declared_features(schema), class_names(other)
    for column, feature in features.items():
        for path, label in _class_labels(feature, (column,)):
            names = list(dict.fromkeys([*firsts.get(path, ()), *label["names"]]))
            if path in firsts and firsts[path] != label["names"] != names:
                label["names"] = names
                label.pop("num_classes", None)
    return schema if features == declared_features(schema) else with_features(schema, features)
