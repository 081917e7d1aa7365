"""`odl`: build OpenDaylight with the sfc-nfp feature, and run it."""

import argparse
import fcntl
import os
import sys
from pathlib import Path

from nfp_analyzer.errors import InputError, Origin
from sfc_nfp.cli import output
from sfc_nfp.odl import server
from sfc_nfp.odl.build import build

_DEFAULT = server.Options(Path(".odl"))


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    building = actions.add_parser("build", help="only build it, and print its folder")
    building.add_argument("--checks", action="store_true", help="run Checkstyle, SpotBugs, JUnit")
    add = actions.add_parser(
        "run", help="build it if need be, and run it until Ctrl-C"
    ).add_argument
    add("--home", type=Path, default=_DEFAULT.home, help="keeps its data; default: %(default)s")
    add("--address", default=_DEFAULT.address, help="of RESTCONF; default: %(default)s")
    add("--port", type=_port, default=_DEFAULT.port, help="default: %(default)s")
    add("--openflow-address", metavar="ADDRESS", help="default: as --address")
    add("--openflow-port", type=_port, default=_DEFAULT.openflow_port, metavar="PORT")
    add("--certificate", type=Path, metavar="PEM", help="its own; RESTCONF then takes only TLS")
    add("--key", type=Path, metavar="PEM", help="the certificate's private key")
    add(
        "--switch-ca", type=Path, metavar="PEM", help="signs the switches' keys, for OpenFlow's TLS"
    )


def run(args: argparse.Namespace) -> int:
    if args.action == "build":
        output.print_line(str(build(output.progress, checks=args.checks).folder))
        return 0
    options = server.Options(
        *(args.home, args.address, args.port, args.openflow_address or args.address),
        *(args.openflow_port, args.certificate, args.key, args.switch_ca),
    )
    server.check(options)
    distribution = build(output.progress)
    _claim(options.home)
    launch = server.prepare(distribution, options)
    output.progress(
        f"Starting OpenDaylight at {options.url}. The password of {server.USER} is in "
        f"{options.password_file}, and the log in {options.home / 'data/log/karaf.log'}."
    )
    sys.stdout.flush()
    os.execve(launch.command[0], launch.command, {**os.environ, **launch.environment})


def _claim(home: Path) -> None:
    """The lock passes to Karaf."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = os.open(home, os.O_RDONLY)
    os.set_inheritable(folder, True)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError("another OpenDaylight is using it", Origin(str(home))) from None


def _port(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 2**16):
        raise argparse.ArgumentTypeError("a port is from 1 to 65535")
    return int(text)
