"""The classes of the training split, by which the other splits number theirs."""

from __future__ import annotations

import warnings
from dataclasses import replace

import pyarrow as pa

from ..._arrow.class_names import class_names
from ..._arrow.unify import merged_metadata
from ..._formats.detect import BINARY
from ..._formats.entry import BadFile
from .indexing import Indexer
from .listing import Listing, list_files
from .splits import ALL, is_training


def training_schema(listing: Listing) -> pa.Schema | None:
    """For a held-out split: the columns of the training split beside it, of which only the features count."""
    request = listing.request
    is_held_out = request.split not in (None, ALL) and not is_training(str(request.split))
    if not is_held_out or request.classes is False or (request.schema is not None and class_names(request.schema)):
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They would be about files that are not read.
        try:
            found = list_files(listing._replace(request=replace(request, split="train")))
            if not isinstance(found, list) or any(item.format not in BINARY.values() for item in found):
                return None
            parts = Indexer(replace(request, index=None, skip_bad_files=True)).index_all(found)
        except (ValueError, FileNotFoundError, BadFile):  # There is no such split.
            return None
    schemas = {id(part.entry.schema): part.entry.schema for part in parts.values()}.values()
    names = dict.fromkeys(name for schema in schemas for name in schema.names)
    return pa.schema([(name, pa.null()) for name in names], merged_metadata(schemas))
