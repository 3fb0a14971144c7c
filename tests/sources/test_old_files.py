"""States that were saved over folders that are now read otherwise. The errors give the arguments to go on with."""

import ast
import json
import re

import file_scenarios
import folder_scenarios
import pyarrow.compute as pc
import pytest
from file_scenarios import GOLDEN

SCENARIOS = {1: file_scenarios, 2: folder_scenarios}
SAVED = {version: json.loads((GOLDEN / f"states-v{version}.json").read_text()) for version in SCENARIOS}
ARGUMENT = re.compile(r"pass (?:(\w+)=|the glob )(\[.*?'\]|\{.*?\}|False|\".*?\"|'.*?')")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def laid_out(version, name, folder):
    scenarios = SCENARIOS[version]
    arguments = folder_scenarios.arguments({**scenarios.CHANGED, **scenarios.UNCHANGED}[name], folder)
    arguments.pop("file_rules", None)
    return arguments


def resumed(version, name, arguments):
    running = SCENARIOS[version].loader(**arguments)
    running.load_state_dict(SAVED[version][name]["state"])
    return SCENARIOS[version].values(running)


def as_advised(arguments, message):
    found = ARGUMENT.findall(message)
    assert found, message
    advised = {name or "source": ast.literal_eval(value) for name, value in found}
    if "source" in advised:
        advised["split"] = None
    return {**arguments, **advised}


@pytest.mark.parametrize(("version", "name"), [(v, name) for v, each in SCENARIOS.items() for name in each.CHANGED])
def test_the_errors_give_the_arguments_with_which_the_state_goes_on(version, name, tmp_path):
    arguments = laid_out(version, name, tmp_path)
    with pytest.raises((ValueError, FileNotFoundError)) as refusal:
        resumed(version, name, arguments)
    arguments = as_advised(arguments, str(refusal.value))
    try:
        rest = resumed(version, name, arguments)
    except ValueError as error:  # The reader refused the folder, and now the loader refuses the state.
        rest = resumed(version, name, as_advised(arguments, str(error)))
    assert rest == SAVED[version][name]["after"]


@pytest.mark.parametrize(("version", "name"), [(v, name) for v, each in SCENARIOS.items() for name in each.UNCHANGED])
def test_a_state_over_the_same_rows_goes_on(version, name, tmp_path):
    assert resumed(version, name, laid_out(version, name, tmp_path)) == SAVED[version][name]["after"]


@pytest.mark.parametrize("name", folder_scenarios.UNCHANGED)
def test_no_arguments_are_advised_where_the_cause_is_another(name, tmp_path):
    arguments = laid_out(2, name, tmp_path)
    with pytest.raises(ValueError, match="other data") as refusal:
        resumed(2, "meta", arguments)
    assert "It was saved" not in str(refusal.value)


def test_the_refusal_names_a_filter_that_may_have_given_other_rows(tmp_path):
    with pytest.raises(ValueError, match="wrong rows for a filter with isin"):
        resumed(1, "named range", {**laid_out(1, "named range", tmp_path), "filter": pc.field("x").isin([1, 2])})
