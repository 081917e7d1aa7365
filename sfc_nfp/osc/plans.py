"""openstack sfc port chain plan list, show and set."""

import argparse
import time
from collections.abc import Iterable
from typing import Any

from osc_lib.command import command
from osc_lib.exceptions import CommandError

from nfp_analyzer.plan import Move
from sfc_nfp.cli.output import printable
from sfc_nfp.neutron.description import State
from sfc_nfp.osc import columns
from sfc_nfp.osc.api import CHAINS, PLANS, Neutron, Resource

_WAIT, _POLL = 300, 0.5
_LISTED = ("id", "name", "state", "reason")
_SETTINGS = ("moves", "shadow", "speculate", "reorder", "move_nat", "arrival_rate")


def _add_chain(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("port_chain", metavar="<port-chain>", help="Its name or ID")
    parser.add_argument("--wait", action="store_true", help="Wait until it is no longer PENDING")


def _settled(neutron: Neutron, plan: Resource) -> Resource:
    deadline = time.monotonic() + _WAIT
    while plan["state"] == State.PENDING:
        if time.monotonic() > deadline:
            raise CommandError(printable(f"After {_WAIT} s, {plan['reason']}"))
        time.sleep(_POLL)
        plan = neutron.show(PLANS, plan["id"])
    return plan


class List(command.Lister):
    """List the state of each port chain's plan."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        states = [each.value for each in State]
        parser.add_argument("--state", action="append", choices=states, help="Only these")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[list[str], Iterable[Any]]:
        found = Neutron(self.app).list(PLANS, state=parsed_args.state, fields=_LISTED)
        rows = [[columns.cell(key, each[key]) for key in _LISTED] for each in found]
        return ["ID", "Name", "State", "Reason"], rows


class Show(command.ShowOne):
    """Show how a port chain runs: stages, reasons, findings, sizing, state and counters."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        _add_chain(parser)
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> columns.Shown:
        neutron = Neutron(self.app)
        plan = neutron.show(PLANS, neutron.find(CHAINS, parsed_args.port_chain)["id"])
        return columns.shown(_settled(neutron, plan) if parsed_args.wait else plan)


class Set(command.Command):
    """Set how a port chain is planned. What is not given stays as it is."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        _add_chain(parser)
        unless_given = {"dest": "moves", "default": argparse.SUPPRESS}
        moves = parser.add_mutually_exclusive_group()
        moves.add_argument(
            "--moves",
            type=lambda text: None if text == "all" else text.split(","),
            metavar="<moves>",
            help=f"Those allowed: all, or some of {','.join(Move)}",
            **unless_given,
        )
        moves.add_argument(
            "--serial", action="store_const", const=[], help="Allow no move", **unless_given
        )
        for name, text in (
            ("shadow", "Forward serially, and count where the plan would have differed"),
            ("speculate", "A function may see packets that an earlier one drops"),
            ("reorder", "An IDS may change its place in the chain"),
            ("move-nat", "Offload a NAT although its open connections may then break"),
        ):
            parser.add_argument(
                f"--{name}",
                action=argparse.BooleanOptionalAction,
                default=argparse.SUPPRESS,
                help=text,
            )
        parser.add_argument(
            "--arrival-rate",
            type=int,
            default=argparse.SUPPRESS,
            metavar="<rate>",
            help="Packets a second to size the functions for; 0 for no sizing",
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        given = {key: value for key, value in vars(parsed_args).items() if key in _SETTINGS}
        if not given:
            raise CommandError("Give something to set, such as --moves, --serial or --shadow")
        if given.get("arrival_rate") == 0:
            given["arrival_rate"] = None
        neutron = Neutron(self.app)
        plan = neutron.update(PLANS, neutron.find(CHAINS, parsed_args.port_chain)["id"], given)
        if parsed_args.wait:
            plan = _settled(neutron, plan)
            if plan["state"] not in (State.ACTIVE, State.DEGRADED):
                raise CommandError(printable(f"The plan is {plan['state']}: {plan['reason']}"))
