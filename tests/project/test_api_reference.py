"""docs/api.md is made from the signatures and docstrings. To rewrite it: python tests/project/test_api_reference.py"""

import inspect
import re
from pathlib import Path

import pytest
from torch.utils.data import IterDataPipe

import arrowpipes

PAGE = Path(__file__).resolve().parents[2] / "docs" / "api.md"
INTRODUCTION = """# API reference

These are all the public names of `arrowpipes`. This page is made from their docstrings, which also have examples:
`help(arrowpipes.ArrowReader)`. A stage that is chained as a method takes the pipe as its first argument. On torch's own
pipes the same methods exist, and so do `read_arrow()` and `arrow_encode()`. `arrowpipes.hf.TrainerMixin` is described
in [Trainers](trainers.md).
"""
FIRST = ["ArrowReader", "NestedEncoder"]
LAST = ["ArrowStage", "ArrowPipe", "ArrowLoader", "ArrowDataset", "Profile", "Stats"]
CHAINED = {stage.args[0]: name for name, stage in IterDataPipe.functions.items() if hasattr(stage, "args")}


def signature(name, function):
    found = inspect.signature(function)
    parameters = [each.replace(annotation=each.empty) for each in found.parameters.values() if each.name != "self"]
    return name + str(inspect.Signature(parameters))


def paragraphs(item):
    return [each for each in inspect.cleandoc(item.__doc__).split("\n\n") if not each.startswith(">>>")]


def one_line(text):
    return " ".join(text.split())


def members(cls):
    owners = [
        base for base in cls.__mro__ if base is cls or (cls is arrowpipes.ArrowPipe and base.__name__ == "LoaderHooks")
    ]
    for name, member in (item for owner in owners for item in vars(owner).items()):
        is_property = isinstance(member, property)
        if not (is_property or inspect.isfunction(member)) or (name[0] == "_" and name != "__len__"):
            continue
        if member.__doc__ and not member.__doc__.startswith("Called by"):
            shown = "len(...)" if name == "__len__" else name if is_property else signature(name, member)
            yield f"| `{shown}` | {one_line(member.__doc__)} |"


def section(name):
    cls, lines = getattr(arrowpipes, name), [f"## {name}"]
    if name not in LAST or name in ("ArrowStage", "ArrowLoader"):
        chained = f", chained as `.{CHAINED[cls]}`" if cls in CHAINED else ""
        lines.append(f"`{signature(name, cls.__init__)}`{chained}")
    for text in paragraphs(cls):
        if text.startswith("Args:"):
            arguments = re.findall(r"(?ms)^    (\w+): (.*?)(?=^    \w|\Z)", text)
            text = "\n".join(
                ["| Argument | Meaning |", "|---|---|", *(f"| `{a}` | {one_line(b)} |" for a, b in arguments)]
            )
        lines.append(text)
    if rows := list(members(cls)):
        lines.append("\n".join(["| Member | What it does |", "|---|---|", *rows]))
    return "\n\n".join(lines) + "\n"


def page():
    stages = [name for name in arrowpipes.__all__ if name not in FIRST + LAST]
    return "\n".join([INTRODUCTION, *map(section, FIRST + stages + LAST)])


def test_the_page_is_up_to_date():
    assert PAGE.read_text("utf-8") == page(), __doc__


@pytest.mark.parametrize("name", arrowpipes.__all__)
def test_a_public_class_has_an_example_and_explains_its_arguments(name):
    cls = getattr(arrowpipes, name)
    assert ">>> " in cls.__doc__
    if "Args:" in cls.__doc__:
        assert (
            re.findall(r"(?m)^    (\w+): ", inspect.cleandoc(cls.__doc__))
            == list(inspect.signature(cls.__init__).parameters)[1:]
        )


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
