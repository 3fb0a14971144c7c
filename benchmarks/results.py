"""The file of measured figures: one entry for each comparison, with when and where it was run."""

from __future__ import annotations

import datetime
import json
import platform
from pathlib import Path

import psutil

from .model import Figures


def load(path: Path) -> dict[str, dict]:
    return json.loads(path.read_text()) if path.exists() else {}


def record(path: Path, key: str, figures: Figures) -> None:
    """Replace one comparison's entry and keep the others."""
    results = load(path) | {key: {"date": datetime.date.today().isoformat(), "machine": _machine(), "figures": figures}}
    lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in sorted(results.items())]
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    partial.replace(path)


def figures_of(results: dict[str, dict], key: str) -> Figures:
    return results.get(key, {}).get("figures", {})


def _machine() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    processor = models[0] if models else platform.machine()
    gib = psutil.virtual_memory().total / 2**30
    software = f"{platform.system()}, Python {platform.python_version()}"
    return f"{psutil.cpu_count()} cores of {processor}, {gib:.0f} GiB, {software}"
