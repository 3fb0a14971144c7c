"""Running the Python blocks of a Markdown page."""

import re
from pathlib import Path

from forking import python

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"^( *)```python\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    """Each block's code, after as many blank lines as keep the page's line numbers in tracebacks."""
    text, found, end = page.read_text("utf-8"), [], 0
    for match in BLOCK.finditer(text):
        gap = "\n" * text.count("\n", end, match.start(2))
        found.append(gap + re.sub(f"(?m)^{match[1]}", "", match[2]))
        end = match.end(2)
    return found


def run_script(code, folder, env=None):
    """Run `code` as a user's script, in an empty folder, and return what it printed."""
    script, empty = folder / "page.py", folder / "empty"
    script.write_text(code, "utf-8")
    empty.mkdir()
    done = python(script, cwd=empty, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout
