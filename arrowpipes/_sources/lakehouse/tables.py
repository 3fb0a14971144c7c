"""Recognising a table that a reader is given, and describing one version of it."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..files.described import Description
from ..objects import is_instance
from . import delta, iceberg
from .finding import DELTA, TableFolder, Unsupported


class TableVersion(NamedTuple):
    folder: TableFolder
    #: None for an Iceberg table that has no snapshot yet.
    version: int | None
    schema_id: int | None


def table_object(source: Any, filesystem: Any, options: Any) -> tuple[TableFolder, int | None] | None:
    """Where a `DeltaTable` or a pyiceberg `Table` lies, and the version that it has loaded if its folder can't tell."""
    if isinstance(source, TableFolder):
        return source, None
    if is_instance(source, "deltalake", "DeltaTable"):
        return delta.folder_of_object(source, filesystem, options), source.version()
    if is_instance(source, "pyiceberg.table", "Table"):
        return iceberg.folder_of_object(source, filesystem, options), None
    return None


def describe(folder: TableFolder, version: int | None, filter: Any) -> Description:
    try:
        if folder.format == DELTA:
            return delta.describe(folder, version)
        return iceberg.describe(folder, version, filter)
    except Unsupported as error:
        raise ValueError(f"The {folder.format} table {folder.name} {error}") from None
    except (ImportError, PermissionError):
        raise
    except Exception as error:  # Each library has errors of its own, with no common base.
        what = folder if version is None else f"version {version} of {folder}"
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise ValueError(
            f"Cannot read the log of {what}: {cause}. Check that the log is whole and holds that version. "
            "A glob reads the files as they are, deleted rows included."
        ) from error
