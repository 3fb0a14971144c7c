"""States that a release saved go on with the same rows, and new runs have the order that it gave."""

import json
from itertools import islice

import pushed_scenarios
import pytest
import run_scenarios
from order_helpers import shuffle_in_order_1
from state_scenarios import COMPARED, GOLDEN, SCENARIOS, checksum, play, what_follows

RELEASED = json.loads((GOLDEN / "runs-v1.json").read_text())
VERSION_2 = json.loads((GOLDEN / "runs-v2.json").read_text())
EVERY_CHAIN = json.loads((GOLDEN / "every-chain-v2.json").read_text())


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_state_of_version_1_goes_on_unchanged(name, tmp_path):
    assert what_follows(SCENARIOS[name], RELEASED[name]["state"], tmp_path) == RELEASED[name]["after"][0]


@pytest.mark.parametrize("name", VERSION_2)
def test_a_state_of_version_2_goes_on_unchanged(name, tmp_path):
    assert what_follows(SCENARIOS[name], VERSION_2[name]["state"], tmp_path) == VERSION_2[name]["after"][0]


@pytest.mark.parametrize("name", EVERY_CHAIN)
def test_every_chain_of_version_2_finishes_its_epoch_here_and_on_other_lanes(name, tmp_path):
    golden = EVERY_CHAIN[name]
    loader = run_scenarios.resumed(name, golden["state"], tmp_path)
    batches = list(islice(loader, 2))
    saved_again = run_scenarios.resumed(name, loader.state_dict(), tmp_path)
    assert checksum([*batches, *islice(saved_again, COMPARED - 2)]) == golden["after"]
    if "left" in golden:
        resized = run_scenarios.resumed(name, golden["state"], tmp_path, lanes=2, batch_size=100)
        assert run_scenarios.values(resized) == golden["left"]


def resizes_otherwise(scenario):
    """Version 1 ignored passes, and shared uncounted lanes as they were."""
    is_uncounted = scenario.chain.startswith(("live_mix", "packed", "stream"))
    return len(scenario.legs) > 1 and (is_uncounted or scenario.chain.startswith(("endless", "thrice")))


@pytest.mark.parametrize("name", [name for name, scenario in SCENARIOS.items() if not resizes_otherwise(scenario)])
def test_a_new_run_has_the_released_order(name, tmp_path, monkeypatch):
    shuffle_in_order_1(monkeypatch)
    assert checksum(play(SCENARIOS[name], tmp_path)[0]) == RELEASED[name]["before"]


@pytest.mark.parametrize("name", pushed_scenarios.NAMES)
def test_a_state_goes_on_although_steps_now_run_before_its_full_shuffle(name):
    golden = json.loads((GOLDEN / "pushed-v2.json").read_text())[name]
    loader = pushed_scenarios.loader(name)
    loader.load_state_dict(golden["state"])
    assert checksum(loader) == golden["after"]
