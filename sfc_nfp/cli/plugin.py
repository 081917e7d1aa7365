"""`plugin`: build the switch's plug-in, and print or make the settings that load it."""

import argparse
import shlex
from pathlib import Path

from sfc_nfp import settings
from sfc_nfp.cli import output
from sfc_nfp.plugin import build, control, install
from sfc_nfp.switch.client import Switch


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=("build", "install"), help="install builds too")
    add("--folder", type=Path, help=f"where builds are kept; default: {build.default_folder()}")
    add("--bridge", metavar="B", help="the bridge that gets the ring port")
    add("--mtu", type=int, help="the largest that chains carry; default: the bridge's largest")
    add("--dry-run", action="store_true", help="print the ovs-vsctl command and change nothing")
    output.add_format(parser)


def run(args: argparse.Namespace) -> int:
    library = build.build(args.folder)
    report: dict[str, object] = {"library": str(library)}
    line = str(library)
    if args.action == "install":
        chosen = settings.load(args)
        switch = Switch(chosen.ovs_rundir, chosen.bridge)
        command = install.commands_for(switch, library, args.mtu)
        report["command"] = ["ovs-vsctl", *command]
        line = shlex.join(["ovs-vsctl", *command])
        if not args.dry_run:
            switch.vsctl(*command)
            report["running"] = _report_state(switch)
    if args.format == "json":
        output.print_json(report)
    else:
        output.print_line(line)
    return 0


def _report_state(switch: Switch) -> bool:
    running = control.obstacle(switch) is None
    output.progress(
        "A plug-in is running. If this build is newer, restart ovs-vswitchd to load it."
        if running
        else "Restart ovs-vswitchd to load the plug-in."
    )
    return running
