"""The example's policy learns from its camera, which it can only if frames and actions belong together."""

import runpy
import sys
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "robot_policy.py"


def test_the_policy_learns(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), "--epochs=2"])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    untrained, _, trained = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert trained < untrained / 3
