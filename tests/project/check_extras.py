"""Installs each extra alone, beside only the required packages, and runs its job. `make test-extras` calls it.

It installs torch once more, so it is not part of `make test`.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow as pa

sys.path.insert(0, str(Path(__file__).parents[1]))
from pages import ROOT, blocks

TABLE = pa.table({"x": [1, 2, 3]})
READS = "from arrowpipes import ArrowReader\nassert ArrowReader({!r}).peek()['x'].to_pylist() == [1, 2, 3]"


def recipe(name):
    return blocks(ROOT / "docs" / "recipes" / f"{name}.md")


def delta_table(folder):
    import deltalake

    deltalake.write_deltalake(folder / "delta", TABLE)
    return str(folder / "delta")


def iceberg_table(folder):
    from pyiceberg.catalog.sql import SqlCatalog

    catalog = SqlCatalog("c", uri=f"sqlite:///{folder}/catalog.db", warehouse=folder.as_uri())
    catalog.create_namespace("n")
    table = catalog.create_table("n.t", TABLE.schema)
    table.append(TABLE)
    return table.metadata_location


def jobs(folder):
    """By extra, the scripts to run."""
    media = recipe("images-and-audio")
    first_of_audio = next(number for number, block in enumerate(media) if "import soundfile" in block)
    return {
        "": ["".join(recipe(name)) for name in ("tables", "time-series", "batch-inference")],
        "images": ["".join(media[:first_of_audio])],
        "audio": ["".join(media[first_of_audio:])],
        "video": ["".join(recipe("robots-and-video"))],
        "trainer": ["".join(recipe("language-models"))],
        "delta": [READS.format(delta_table(folder))],
        "iceberg": [READS.format(iceberg_table(folder))],
        "speed": ["import arrowpipes"],
    }


def environment(folder, requirements, base=None):
    """Returns its Python. It sees the packages of `base`, another Python."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    python = folder / "bin" / "python"
    if base:
        Path(site_of(python), "base.pth").write_text(site_of(base))
    subprocess.run([python, "-m", "pip", "install", "-qq", "--disable-pip-version-check", *requirements], check=True)
    return python


def site_of(python):
    ask = "import sysconfig; print(sysconfig.get_path('purelib'))"
    return subprocess.check_output([python, "-c", ask], text=True).strip()


def main(torch):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        subprocess.run([sys.executable, "-m", "pip", "wheel", "-qq", "--no-deps", "-w", folder, ROOT], check=True)
        (wheel,) = folder.glob("*.whl")
        base = environment(folder / "base", [torch, wheel])
        for extra, scripts in jobs(folder).items():
            python = environment(folder / f"with-{extra}", [f"{wheel}[{extra}]"], base) if extra else base
            for script in scripts:
                subprocess.run([python, "-c", script], cwd=tempfile.mkdtemp(dir=folder), check=True)
            print(f"{extra or 'no extra'}: passed", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
