"""The option and settings by which `apply`, `status` and `delete` find their bridge."""

import argparse

from sfc_nfp.cli import output
from sfc_nfp.settings import Settings
from sfc_nfp.switch.client import Switch


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--bridge", metavar="B", help="default: the `bridge` setting, or br-nfp")
    output.add_format(parser)


def add_odl(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--odl", metavar="URL", help="go through the OpenDaylight at this URL")


def switch(settings: Settings) -> Switch:
    return Switch(settings.ovs_rundir, settings.bridge, settings.ovs_timeout)
