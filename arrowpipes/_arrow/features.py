"""What `datasets` records in an Arrow schema, read without importing it."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

#: A column's name, and then those of struct fields. The lists on the way need no mention.
ColumnPath = tuple[str, ...]

METADATA_KEY = b"huggingface"
#: Field metadata that marks nested lists whose every row is one rectangular array, such as a decoded image.
ROW_IS_ARRAY = b"arrowpipes:array"
#: How `datasets` stores an image or a clip.
FILE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
_ARRAY_EXTENSION = re.compile(r"datasets\.[\w.]*Array[2-5]DExtensionType")


def arrow_schema_of(schema: Any) -> Any:
    """A `schema=` argument, which may be a `datasets.Features`."""
    schema = getattr(schema, "arrow_schema", schema)
    if schema is not None and not isinstance(schema, pa.Schema):
        raise TypeError(f"schema must be a pyarrow.Schema or a datasets.Features, not {type(schema).__name__}.")
    return schema


def declared_shape(field: pa.Field) -> tuple[int | None, ...] | None:
    """The shape of an Array2D to Array5D field, whose first size may be None; None for any other field."""
    if isinstance(field.type, pa.ExtensionType):
        name, details = field.type.extension_name, field.type.__arrow_ext_serialize__()
    else:
        # Arrow keeps an extension that nobody registered in the field's metadata.
        metadata = field.metadata or {}
        name = metadata.get(b"ARROW:extension:name", b"").decode(errors="replace")
        details = metadata.get(b"ARROW:extension:metadata", b"")
    if not _ARRAY_EXTENSION.fullmatch(name):
        return None
    shape, _ = json.loads(details)
    return tuple(shape)


def declared_features(schema: pa.Schema) -> dict[str, Any]:
    """Each column's feature JSON. Columns without one, and entries that outlived their column, are left out."""
    names = set(schema.names)
    return {name: feature for name, feature in _stored_features(schema).items() if name in names}


def kind_of(feature: Any) -> str | None:
    """A feature's class name, such as "ClassLabel"; None for a plain dict or list of features."""
    kind = feature.get("_type") if isinstance(feature, dict) else None
    return kind if isinstance(kind, str) else None


def with_features(schema: pa.Schema, features: Mapping[str, Any]) -> pa.Schema:
    """`schema` with these features in place of any that it records."""
    if not features:
        return schema
    return schema.with_metadata({**(schema.metadata or {}), METADATA_KEY: json.dumps({"info": {"features": features}})})


def holds_files(type: pa.DataType) -> bool:
    """Whether this is the struct of `bytes` and `path` in which `datasets` stores a media file."""
    return pa.types.is_struct(type) and {field.name for field in type} == {"bytes", "path"}


def without_features(schema: pa.Schema, names: list[str]) -> pa.Schema:
    """`schema` with no feature recorded for the columns `names`; `datasets` then goes by their Arrow types."""
    features = _stored_features(schema)
    if not features.keys() & names:
        return schema
    document = json.loads(schema.metadata[METADATA_KEY])
    document["info"]["features"] = {name: feature for name, feature in features.items() if name not in names}
    return schema.with_metadata({**schema.metadata, METADATA_KEY: json.dumps(document).encode()})


def _stored_features(schema: pa.Schema) -> dict[str, Any]:
    try:
        features = json.loads((schema.metadata or {})[METADATA_KEY])["info"]["features"]
    except (KeyError, TypeError, ValueError):
        return {}
    return features if isinstance(features, dict) else {}
