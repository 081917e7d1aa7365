"""`completion`: a shell's script for completing commands, options and file names."""

import argparse
from pathlib import Path

import shtab

from sfc_nfp.cli.main import whole_parser


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "tcsh"))


def run(args: argparse.Namespace) -> int:
    print(shtab.complete(_with_files(whole_parser()), args.shell))
    return 0


def _with_files(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    for action in parser._actions:
        if action.type is Path:
            vars(action)["complete"] = shtab.FILE
        elif isinstance(action, argparse._SubParsersAction):
            for each in action.choices.values():
                _with_files(each)
    return parser
