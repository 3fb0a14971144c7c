"""A state from before a default was corrected ends its epoch with the rows that it had left."""

import json

import pytest
from corrected_scenarios import LATE, chain, ids
from state_scenarios import GOLDEN

from arrowpipes import ArrowLoader

OLD = json.loads((GOLDEN / "corrected-v2.json").read_text())
OLD |= json.loads((GOLDEN / "late-marks-v2.json").read_text())


def rest(pipe, name, **options):
    loader = ArrowLoader(pipe)
    loader.load_state_dict(OLD[name]["state"], **options)
    return ids(loader)


@pytest.mark.parametrize("name", ["pack", "late byte"])
def test_it_goes_on_as_it_is(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert rest(chain(name), name) == OLD[name]["left"]


@pytest.mark.parametrize("name", LATE)
def test_a_packer_ends_the_old_epoch_with_its_documents_as_stored(name):
    first, second, fresh = (ArrowLoader(chain(name)) for _ in range(3))
    first.load_state_dict(OLD[name]["state"])
    found = ids([next(iter(first))])
    second.load_state_dict(first.state_dict())
    assert found + ids(second) == OLD[name]["left"]
    fresh.set_epoch(1)
    assert ids(second) == ids(fresh)


@pytest.mark.parametrize("name", ["groups", "groups twice", "groups, then rows", "skip"])
def test_other_sides_need_changed(name):
    with pytest.raises(ValueError, match=r"trained on may now be validated.*changed=True"):
        rest(chain(name), name)
    first, second = ArrowLoader(chain(name)), ArrowLoader(chain(name))
    first.load_state_dict(OLD[name]["state"], changed=True)
    found = ids([next(iter(first))])
    second.load_state_dict(first.state_dict())
    assert found + ids(second) == OLD[name]["left"]
    assert sorted(ids(second)) == sorted(ids(chain(name)))


@pytest.mark.parametrize(
    ("name", "argument", "value"),
    [
        ("groups", "allow_overlap", True),
        ("groups, then windows", "allow_overlap", True),
        ("gaps", "allow_overlap", True),
        ("mix", "stopping_strategy", "first_exhausted"),
        ("json", "as_stored", True),
        ("sharegpt", "as_stored", True),
    ],
)
def test_the_error_names_the_argument_with_which_it_goes_on(name, argument, value):
    with pytest.raises(ValueError, match=f'{argument}="?{value}'):
        rest(chain(name), name)
    assert rest(chain(name, **{argument: value}), name) == OLD[name]["left"]
