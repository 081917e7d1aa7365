"""`plugin`: build and install the switch's plug-in, allow its modules, and move their state."""

import argparse
import re
import shlex
from collections.abc import Callable
from pathlib import Path

from nfp_analyzer import source
from nfp_analyzer.errors import InputError, Origin
from sfc_nfp import settings
from sfc_nfp.cli import bridge, output
from sfc_nfp.plugin import build, control, install, leave
from sfc_nfp.switch import state
from sfc_nfp.switch.bridge import read as read_bridge
from sfc_nfp.switch.client import Switch
from sfc_nfp.switch.lock import only_writer

_Report = tuple[dict[str, object], str]
"""As JSON, and as text."""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=_ACTIONS, help="install builds too")
    add(
        "operands",
        nargs="*",
        metavar="OPERAND",
        help="allow, forbid: MODULE...; compile: FILE.c [-- FLAG...]; pull: CHAIN FUNCTION; "
        "push: CHAIN FUNCTION FILE",
    )
    add("--folder", type=Path, help="where builds are kept, and the switch loads them from")
    apps = leave.default_folder()
    add("--apps", type=Path, default=apps, help=f"the operator's modules; default: {apps}")
    add("--bridge", metavar="B", help="the bridge that has the ring port")
    add("--mtu", type=int, help="the largest that chains carry; default: the bridge's largest")
    add("--dry-run", action="store_true", help="print the ovs-vsctl command and change nothing")
    output.add_format(parser)


def run(args: argparse.Namespace) -> int:
    action, operands = _ACTIONS[args.action]
    count, least = len(args.operands), len(operands.split())
    if count < least or (count > least and not operands.endswith("...")):
        raise InputError(f"`plugin {args.action}` takes {operands or 'no operand'}")
    if args.dry_run and args.action not in ("build", "install", "uninstall"):
        raise InputError("only `plugin install` and `plugin uninstall` have a dry run")
    report, text = action(args)
    if report and args.format == "json":
        output.print_json(report)
    elif text:
        output.print_line(text)
    return 0


def _build(args: argparse.Namespace) -> _Report:
    library = str(build.build(args.folder))
    return {"library": library}, library


def _install(args: argparse.Namespace) -> _Report:
    built, switch = build.build(args.folder), bridge.switch(settings.load(args))
    library = built if args.folder else install.lasting_place(built)
    command = install.commands_for(switch, library, args.mtu)
    report: dict[str, object] = {"library": str(library), "command": ["ovs-vsctl", *command]}
    if not args.dry_run:
        install.copy(built, library)
        switch.vsctl(*command)
        report["running"] = _report_state(switch)
    return report, shlex.join(["ovs-vsctl", *command])


def _uninstall(args: argparse.Namespace) -> _Report:
    switch = bridge.switch(settings.load(args))
    with only_writer(switch):
        users = [name for name, record in read_bridge(switch).records.items() if record.apps]
        if users:
            raise InputError(
                f"chain {users[0]} uses the plug-in; delete it, or apply it with `moves: []`"
            )
        command = install.removal(switch)
        if not args.dry_run:
            switch.vsctl(*command)
    return {"command": ["ovs-vsctl", *command]}, shlex.join(["ovs-vsctl", *command])


def _report_state(switch: Switch) -> bool:
    running = control.obstacle(switch) is None
    output.progress(
        "A plug-in is running. If this build is newer, restart ovs-vswitchd to load it."
        if running
        else "Restart ovs-vswitchd to load the plug-in."
    )
    return running


def _modules(args: argparse.Namespace) -> _Report:
    names, allowed = _known(args), leave.allowed(args.apps)
    listed = {name: name in allowed for name in sorted({*names, *allowed})}
    lines = (f"{name}: {'allowed' if may else 'not allowed'}" for name, may in listed.items())
    return {"modules": listed}, "\n".join(lines)


def _known(args: argparse.Namespace) -> list[str]:
    bundled = leave.present(build.build(args.folder).with_name(build.MODULES))
    return [*bundled, *leave.present(args.apps)]


def _allow(args: argparse.Namespace) -> _Report:
    known = _known(args)
    for name in (each for each in args.operands if each not in known):
        hint = "" if re.fullmatch(leave.NAME, name) else "give a name, not a path; "
        raise InputError(f"there is no module {name!r}; {hint}there are: {', '.join(known)}")
    leave.write(args.apps, [*leave.allowed(args.apps), *args.operands])
    return _modules(args)


def _forbid(args: argparse.Namespace) -> _Report:
    allowed = leave.allowed(args.apps)
    for name in (each for each in args.operands if each not in (*allowed, *_known(args))):
        raise InputError(f"there is no module {name!r}")
    leave.write(args.apps, set(allowed) - set(args.operands))
    return _modules(args)


def _compile(args: argparse.Namespace) -> _Report:
    file, *flags = args.operands
    module = str(build.compile_module(Path(file), args.apps, flags))
    return {"module": module}, module


def _pull(args: argparse.Namespace) -> _Report:
    chain, function = args.operands
    print(state.pull(bridge.switch(settings.load(args)), chain, function), end="")
    return {}, ""


def _push(args: argparse.Namespace) -> _Report:
    chain, function, file = args.operands
    text = source.read_text(Path(file))
    state.push(bridge.switch(settings.load(args)), chain, function, text, Origin(file))
    return {"pushed": file}, ""


_ACTIONS: dict[str, tuple[Callable[[argparse.Namespace], _Report], str]] = {
    "build": (_build, ""),
    "install": (_install, ""),
    "uninstall": (_uninstall, ""),
    "modules": (_modules, ""),
    "allow": (_allow, "MODULE..."),
    "forbid": (_forbid, "MODULE..."),
    "compile": (_compile, "FILE.c..."),
    "pull": (_pull, "CHAIN FUNCTION"),
    "push": (_push, "CHAIN FUNCTION FILE"),
}
