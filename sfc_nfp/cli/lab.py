"""`lab`: a chain's lab around a shell, or real controllers that stay up between commands."""

import argparse
import sys
from pathlib import Path

from sfc_nfp import chainfile
from sfc_nfp.cli import output
from sfc_nfp.lab import shell
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.odl import managed
from sfc_nfp.lab.openstack import devstack, keeper
from sfc_nfp.lab.openstack.cloud import attach, control_of
from sfc_nfp.lab.openstack.site import CONTROLLER, DRIVERS, HOSTS, NFP, Options


def configure(parser: argparse.ArgumentParser) -> None:
    labs = parser.add_subparsers(dest="lab", required=True)
    for name, summary in (
        ("shell", "a shell beside a chain's functions and an empty switch"),
        ("odl", "the same, with OpenDaylight on its loopback and the switch connected to it"),
    ):
        chain = labs.add_parser(name, help=summary)
        chain.add_argument("chain", type=Path, metavar="CHAIN", help="a chain file")
        chain.add_argument("command", nargs="*", help="in place of $SHELL; put -- before it")
    openstack = labs.add_parser("openstack", help="Keystone, Neutron and ML2/OVS on OVS-DPDK")
    actions = openstack.add_subparsers(dest="action", metavar="ACTION", required=True)
    actions.add_parser("install", help="only install OpenStack; needs no root")

    def action(name: str, summary: str) -> argparse.ArgumentParser:
        made = actions.add_parser(name, help=summary)
        made.add_argument("--name", default="default", help="tells one lab from another")
        return made

    up = action("up", "install OpenStack if need be, and start it")
    up.add_argument("--driver", choices=DRIVERS, default=NFP, help="ovs is the stock driver")
    up.add_argument("--hosts", type=int, choices=(1, 2), default=1, help="compute hosts")
    up.add_argument("--no-plugin", action="store_true", help="switches without the plug-in")
    up.add_argument("--debug", action="store_true", help="Neutron logs at debug level")
    output.add_format(up)
    action("down", "end it, and remove all that it made")
    inside = action("run", "run a command inside, as the admin user")
    inside.add_argument("--host", choices=(CONTROLLER, *HOSTS), default=CONTROLLER)
    inside.add_argument("command", nargs="+", help="put -- before it")
    restart = action("restart", "kill services and start them again")
    restart.add_argument("services", nargs="+", metavar="SERVICE")
    action("use", "restart Neutron with a driver").add_argument("driver", choices=DRIVERS)


def run(args: argparse.Namespace) -> int:
    if args.lab in ("shell", "odl"):
        with Lab(chainfile.load(args.chain), progress=output.progress) as lab:
            for note in lab.notes:
                output.warn(note)
            if args.lab == "odl":
                return managed.start(lab, output.progress).shell(args.command)
            return shell.run(lab, args.command)
    if args.action == "install":
        devstack.install(output.progress)
        return 0
    control = control_of(args.name)
    if args.action == "up":
        options = Options(args.driver, args.hosts, plugin=not args.no_plugin, debug=args.debug)
        keeper.launch(control, options, output.progress, tied=False)
        site = keeper.ask(control, "site")
        report = {"driver": args.driver, "logs": str(site.folder)}
        report |= {f"switch of {host}": str(path) for host, path in site.rundirs.items()}
        if args.format == "json":
            output.print_json(report)
        else:
            output.print_table(["", ""], report.items(), title="OpenStack is up")
    elif args.action == "down":
        keeper.ask(control, "down")
    elif args.action == "restart":
        keeper.ask(control, "stop", *args.services)
        keeper.ask(control, "start", *args.services)
    elif args.action == "use":
        keeper.ask(control, "use_driver", args.driver)
    else:
        with attach(control) as cloud:
            return cloud.popen(*args.command, host=args.host, stdin=sys.stdin).wait()
    return 0
