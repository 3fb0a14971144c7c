"""The package as a user gets it: installed outside the checkout, imported and type-checked."""

import configparser
import os
import re
import shutil
import subprocess
import sys

import pytest
from pages import ROOT, blocks, run_script

OPTIONAL = {
    *("PIL", "imagecodecs", "kornia_rs", "simplejpeg", "soundfile", "soxr", "charset_normalizer", "tqdm"),
    *("av", "tifffile"),
    *("urllib3", "fsspec", "huggingface_hub", "datasets", "torchdata"),
}
HEAVY = {"pandas", "scipy", "sympy", "pyarrow.dataset", "torch._dynamo"}

CHAIN = """
import pyarrow.compute as pc
import torch
from torch.utils.data import DataLoader

from arrowpipes import ArrowLoader, ArrowReader

reader = reveal_type(ArrowReader("data", columns=["ids", "label"]))
mixed = reveal_type(reader.arrow_mux(ArrowReader("more"), probabilities=[0.9, 0.1]))
kept = reveal_type(mixed.arrow_filter(pc.field("label") > 0).arrow_map(lambda table: table))
shuffled = reveal_type(kept.arrow_select(["ids"]).arrow_repeat(2).arrow_shuffle(1000, seed=1))
packed = reveal_type(shuffled.arrow_pack("ids", 128).arrow_head(10))
batches = reveal_type(shuffled.arrow_cache("cache").arrow_batch(8).arrow_decode().arrow_pad("ids"))
tensors = reveal_type(batches.arrow_to_tensor(dtype=torch.int64))
reveal_type(tensors.as_dataset())
DataLoader(tensors, batch_size=None)
loader = ArrowLoader(tensors, num_workers=2)
loader.set_epoch(1)
loader.load_state_dict(reveal_type(loader.state_dict()))
shuffled.arrow_batch("eight")  # type: ignore[arg-type]
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def package_files(folder):
    paths = (folder / "arrowpipes").rglob("*")
    sources = (path for path in paths if path.is_file() and path.suffix not in (".pyc", ".so", ".pyd"))
    return {path.relative_to(folder) for path in sources}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A git repository of the working tree as it is now, with a wheel and an sdist in dist/."""
    folder = tmp_path_factory.mktemp("packaging") / "checkout"
    shutil.copytree(
        ROOT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "*.so", "build", "dist")
    )
    shutil.copy(ROOT / ".gitignore", folder)
    git = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Everything"]):
        run(*git, *command)
    run(sys.executable, "-m", "build", "--no-isolation", folder)
    return folder


@pytest.mark.parametrize("form", ["whl", "tar.gz", "git"])
def test_an_installed_copy_runs_the_readme_and_the_command(form, checkout, tmp_path):
    source = f"git+{checkout.as_uri()}" if form == "git" else next(checkout.glob(f"dist/*.{form}"))
    target = tmp_path / "site"
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir"]
    run(sys.executable, "-m", "pip", "install", *offline, "--no-compile", "--target", target, source, cwd=tmp_path)
    assert package_files(target) == package_files(checkout)
    assert {path.name.partition("-")[0] for path in target.iterdir()} == {"arrowpipes", "bin"}

    env = os.environ | {"PYTHONPATH": str(target)}
    example = "".join(blocks(ROOT / "README.md"))
    assert "arrowpipes" in example
    printed = run_script(example + "import arrowpipes; print(arrowpipes.__file__)", tmp_path, env)
    assert printed.splitlines()[-1] == str(target / "arrowpipes" / "__init__.py")
    if os.environ.get("ARROWPIPES_NATIVE") == "1":
        assert list(target.glob("arrowpipes/_util/_core.*.*"))
    if form == "whl":
        settings = configparser.ConfigParser()
        settings.read(ROOT / "setup.cfg")
        assert settings["metadata"]["version"] in run(target / "bin" / "arrowpipes", "--version", cwd=tmp_path, env=env)


@pytest.mark.skipif(os.name != "posix", reason="CC names the compiler only there")
def test_without_a_compiler_the_install_succeeds_and_runs_the_readme(checkout, tmp_path):
    target, env = tmp_path / "site", os.environ | {"CC": "false", "ARROWPIPES_NATIVE": ""}
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir", "--no-compile"]
    run(sys.executable, "-m", "pip", "install", *offline, "--target", target, *checkout.glob("dist/*.tar.gz"), env=env)
    assert not list(target.rglob("*.so"))
    run_script("".join(blocks(ROOT / "README.md")), tmp_path, env | {"PYTHONPATH": str(target)})


def test_a_users_chain_passes_mypy_and_stays_typed(tmp_path):
    script = tmp_path / "chain.py"
    script.write_text(CHAIN)
    # The project's settings let mypy reuse what it has cached about torch.
    revealed = re.findall(r'Revealed type is "(.*)"', run(sys.executable, "-m", "mypy", script, cwd=ROOT))
    assert len(revealed) == CHAIN.count("reveal_type(")
    assert "Any" not in revealed


def test_importing_loads_nothing_optional_or_heavy():
    code = "import sys, torch, pyarrow; known = set(sys.modules); import arrowpipes; print(*set(sys.modules) - known)"
    added = set(run(sys.executable, "-c", code).split())
    assert "arrowpipes._pipes" in added
    assert added & (OPTIONAL | HEAVY) == set()
