"""Picks the subcommand, and turns the way that it ends into an exit status.

A subcommand is the module of its name, with `configure(parser)` and `run(args)`. Only the one that
is called is imported, so `plan` does not pay for numpy or the lab.
"""

import argparse
import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from types import FrameType, ModuleType
from typing import NoReturn

from nfp_analyzer.errors import InputError
from sfc_nfp.cli import output

PROGRAM = "sfc-nfp"
BAD_INPUT = 2
SIGNALLED = 128
_YOUNG_OBJECTS = 200_000
"""Rules and flows are many small objects that last, so frequent collections find nothing."""

COMMANDS = {
    "plan": "show a chain's plan, the reason for each stage, and findings",
    "compile": "show one rule file in OpenFlow form",
    "trace": "follow packets through a chain, rule by rule",
    "size": "size workers and rings with the queue model",
    "place": "size a policy into instances, and put them on hosts",
    "apply": "program a running switch with a chain",
    "status": "show the chains on a switch, and their counters",
    "delete": "take a chain off a switch",
    "run": "apply chains, then supervise them",
    "drain": "give an instance of a function no new connections",
    "history": "show who changed a chain, and when",
    "rollback": "put a chain's previous version back",
    "capture": "write the packets at a function to a pcap",
    "calibrate": "measure each function's service rate, and the cost of a hop",
    "verify": "compare a chain's plan with the serial chain, in the lab",
    "demo": "run a chain in the lab, serial against parallel",
    "bench": "measure in the lab",
    "lab": "try things by hand: a chain's lab, or a real controller",
    "plugin": "build the switch's plug-in and set it up",
    "odl": "build and run OpenDaylight with the sfc-nfp feature",
    "doctor": "check this host, and say what to fix",
    "completion": "print a script that completes these commands in a shell",
}


class _Terminated(KeyboardInterrupt):
    """A signal to end, raised so that whatever cleans up after Ctrl-C cleans up after it too."""

    def __init__(self, number: int) -> None:
        self.number = number


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from importlib.metadata import version

        print(PROGRAM, version(PROGRAM))
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    gc.set_threshold(_YOUNG_OBJECTS)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:  # nohup's choice stands
            signal.signal(number, _terminate)
    try:
        try:
            return _dispatch(sys.argv[1:] if argv is None else argv)
        finally:
            sys.stdout.flush()
    except InputError as error:
        output.error(str(error))
        return BAD_INPUT
    except KeyboardInterrupt as stop:
        output.error("interrupted")
        return SIGNALLED + (stop.number if isinstance(stop, _Terminated) else signal.SIGINT)
    except BrokenPipeError:
        _discard_output()
        return SIGNALLED + signal.SIGPIPE
    except OSError as error:
        _discard_output()
        output.error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return BAD_INPUT


def _dispatch(argv: Sequence[str]) -> int:
    chosen, rest = _parser().parse_known_args(argv)
    parser = _Parser(
        prog=f"{PROGRAM} {chosen.subcommand}",
        description=COMMANDS[chosen.subcommand].capitalize() + ".",
    )
    status: int = _configure(parser, chosen.subcommand).run(parser.parse_args(rest, chosen))
    return status


def _configure(parser: argparse.ArgumentParser, name: str) -> ModuleType:
    command = import_module(f"sfc_nfp.cli.{name}")
    command.configure(parser)
    _add_config_file(parser)
    return command


def whole_parser() -> argparse.ArgumentParser:
    """With every subcommand's options, which takes importing them all."""
    return _parser(whole=True)


def _parser(*, whole: bool = False) -> argparse.ArgumentParser:
    parser = _Parser(
        prog=PROGRAM,
        description="Run a serial service chain as the fastest plan that behaves like it.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    _add_config_file(parser)
    commands = parser.add_subparsers(dest="subcommand", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, add_help=whole)
        if whole:
            _configure(command, name)
    return parser


def _add_config_file(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config-file",
        action="append",
        type=Path,
        metavar="FILE",
        help="read the [sfc_nfp] settings from this file; a later one overrides an earlier one",
    )


def _terminate(number: int, _frame: FrameType | None) -> NoReturn:
    raise _Terminated(number)


def _discard_output() -> None:
    """Python flushes standard output as it exits, and would report the same failure again."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
