"""The native core, if it was built. Whatever uses it has a plain way to the same result."""

from __future__ import annotations

import importlib
import os
from typing import Any


def _load() -> Any:
    """ARROWPIPES_NATIVE=0 leaves it out, and 1 insists on it."""
    wanted = os.environ.get("ARROWPIPES_NATIVE")
    if wanted == "0":
        return None
    try:
        return importlib.import_module("._core", __package__)
    except ImportError:
        if wanted == "1":
            raise
        return None


#: The module that `_core.pyi` describes, or None. Always write `native.core`, so that it can be turned off.
core = _load()
