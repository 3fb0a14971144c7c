"""Each example, in a reduced form, learns or gives the right rows."""

import importlib.util
import os
import re
from pathlib import Path

import pytest
import torchdata
from forking import python
from launching import launch

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def run(script, *arguments, code=0, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "TQDM_DISABLE"}
    done = python(EXAMPLES / script, *arguments, env=inherited | environment)
    assert done.returncode == code, done.stderr
    return done


def numbers(pattern, text):
    found = re.findall(pattern, text)
    assert found, text
    return [float(each.replace(",", "")) for each in found]


def test_the_demo_learns():
    done = run("demo.py", "--epochs", 8)
    assert numbers(r"accuracy: ([\d.]+)%", done.stdout)[0] > 90
    assert numbers(r"([\d,]+) rows a second", done.stdout)[0] > 0
    assert f"{8 * 1438}/{8 * 1438}" in done.stderr  # the bar has counted each training row once an epoch


def test_the_image_classifier_learns():
    assert numbers(r"accuracy: ([\d.]+)%", run("image_classifier.py", "--epochs", 1).stdout)[0] > 80


def test_the_tabular_model_learns():
    error, of_the_mean = numbers(r"([\d.]+) mpg", run("tabular.py", "--epochs", 20).stdout)
    assert error < of_the_mean / 2


def test_the_pipeline_from_datasets_gives_the_same_rows():
    printed = run("from_datasets.py", "--epochs", 1).stdout
    assert "the same 5,000 rows" in printed and len(numbers(r"([\d,]+) rows a second", printed)) == 2


def test_dataloader2_gives_every_row_in_a_new_order(torchdata_09):
    printed = run("dataloader2.py", "--epochs", 2, PYTHONPATH=str(torchdata_09)).stdout
    orders = re.findall(r"all 1,797 rows once. First labels: (.*)", printed)
    assert len(orders) == len(set(orders)) == 2


def test_dataloader2_says_which_torchdata_it_needs():
    if importlib.util.find_spec("torchdata.dataloader2"):
        pytest.skip(f"torchdata {torchdata.__version__} has DataLoader2")
    assert run("dataloader2.py", code=1).stderr.endswith("pip install torchdata==0.9.0\n")


@pytest.fixture
def gpt2_tokenizer():
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download("openai-community/gpt2", "tokenizer.json")
    except OSError as error:
        pytest.skip(f"GPT-2's tokenizer can't be downloaded: {error}")


def test_the_language_model_learns_and_resumes_on_two_ranks(gpt2_tokenizer, tmp_path):
    def losses():
        options = ["--steps", 12, "--save-every", 8, "--length", 32, "--batch-size", 4]
        done = launch(2, EXAMPLES / "language_model.py", tmp_path, *options)
        assert done.returncode == 0, done.stderr
        return numbers(r"loss ([\d.]+)", done.stdout)

    whole, resumed = losses(), losses()
    assert len(whole) == 12 and sum(whole[8:]) / 4 < whole[0] - 2
    assert resumed == whole[8:]
