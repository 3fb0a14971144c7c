"""Choosing a command, printing its report, and ending with the right exit code."""

from __future__ import annotations

import argparse
import json
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from .. import __version__
from . import bench, convert, inspect
from .messages import explain, with_flags
from .options import add_reader_options
from .terminal import OutputClosed, show

#: Each has `add_arguments(parser)`, `run(args)`, which gives the report, and `lines(report)`.
COMMANDS = {"inspect": inspect, "convert": convert, "bench": bench}
FAILED, MISUSED, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141  # the last two as a shell reports SIGINT and SIGPIPE


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        show([f"arrowpipes: error: {message}. See {self.prog} --help."], sys.stderr)
        raise SystemExit(MISUSED)

    def _print_message(self, message: str, file: Any = None) -> None:
        show(message.splitlines(), file or sys.stderr)


def _parser() -> _Parser:
    # Python 3.14 colours the help, which `show` would print as escapes.
    common: dict[str, Any] = {"allow_abbrev": False, **({"color": False} if sys.version_info >= (3, 14) else {})}
    parser = _Parser(prog="arrowpipes", description="Inspect, convert and time training data.", **common)
    parser.add_argument("--version", action="version", version=f"arrowpipes {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        own = commands.add_parser(name, help=command.__doc__, description=command.__doc__, **common)
        add_reader_options(own)
        command.add_arguments(own)
        own.add_argument("--json", action="store_true", help="print the report as JSON")
        own.add_argument("--traceback", action="store_true", help="print the whole traceback of an error")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line and returns its exit code."""
    try:
        return _run(_parser().parse_args(argv))
    except SystemExit as stop:  # argparse's way to end after the help, the version or a wrong argument
        return int(stop.code or 0)
    except KeyboardInterrupt:
        return INTERRUPTED
    except OutputClosed:
        return PIPE_CLOSED


def _run(args: argparse.Namespace) -> int:
    command = COMMANDS[args.command]
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            report = command.run(args)
        show(json.dumps(report, indent=2).splitlines() if args.json else command.lines(report), sys.stdout)
    except Exception as error:
        if args.traceback:
            show(traceback.format_exc().splitlines(), sys.stderr)
        show([f"arrowpipes: error: {explain(error)}"], sys.stderr)
        return FAILED
    return 0


def _show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
    show([f"arrowpipes: warning: {with_flags(str(message))}"], sys.stderr)
