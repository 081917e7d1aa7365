"""openstack sfc vnf profile create, list, show, set and delete."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from osc_lib.cli.parseractions import KeyValueAction
from osc_lib.command import command
from osc_lib.exceptions import CommandError

from nfp_analyzer import formats
from sfc_nfp.neutron.profile import KINDS
from sfc_nfp.osc import columns, upload
from sfc_nfp.osc.api import GROUPS, PROFILES, Neutron, Resource
from sfc_nfp.remote import bundle
from sfc_nfp.remote.bundle import FILE_KEYS

_LISTED = {
    "ID": "id",
    "Name": "name",
    "Port Pair Group": "port_pair_group_id",
    "Kind": "kind",
    "Authoritative": "authoritative",
}


def _add_content(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--description", metavar="<text>", help="Description of the profile")
    add("--profile", type=Path, metavar="<file>", help="One function of a chain file, as YAML")
    add(
        "--kind",
        choices=KINDS,
        metavar="<kind>",
        help="One of %(choices)s (default: told from the rules)",
    )
    for option, what in (
        ("--rules", "A rule file, sent with all that it includes"),
        ("--config", "A snort.conf, snort.lua or suricata.yaml"),
        ("--ipsets", "The output of `ipset save`"),
    ):
        add(option, action="append", metavar="<file>", help=f"{what} (repeat for several)")
    add("--var", dest="vars", action=KeyValueAction, metavar="<name=value>", help="Snort variable")
    add(
        "--param",
        dest="params",
        action=KeyValueAction,
        metavar="<name=value>",
        help="Of a function inside the switch",
    )
    add("--interfaces", type=_sides, metavar="<in,out>", help="What the rules call each side")
    add("--service-rate", type=int, metavar="<rate>", help="Packets a second for each worker")
    add(
        "--authoritative",
        action=argparse.BooleanOptionalAction,
        help="The rules are the whole function, so the switch may run them itself",
    )


def _sides(text: str) -> dict[str, str]:
    if text.count(",") != 1:
        raise argparse.ArgumentTypeError("give two names, such as eth0,eth1")
    return dict(zip(("ingress", "egress"), text.split(","), strict=True))


def _given(args: argparse.Namespace, *names: str) -> Resource:
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def _content(args: argparse.Namespace, before: Resource | None = None) -> Resource:
    """What the options say. `before` supplies the rest, unless --profile replaces it."""
    given = _given(args, "kind", "vars", "params", "interfaces", "service_rate", *FILE_KEYS)
    content = _given(args, "name", "description", "authoritative")
    if args.profile:
        # Being authoritative was a statement about the rules that are being replaced.
        return {"authoritative": False} | upload.resource(args.profile, given) | content
    kept = before["settings"] if before else {}
    paths = [path for key in FILE_KEYS for path in given.get(key, ())]
    if bundle.file_params() & given.get("params", {}).keys():
        raise CommandError("A parameter that names a file needs --profile")
    for key in given.keys() & {"vars", "params"}:
        given[key] = kept.get(key, {}) | given[key]
    if not paths:
        if "kind" in given:
            content["kind"] = given.pop("kind")
        return content | ({"settings": kept | given} if given else {})
    for key in kept.keys() & FILE_KEYS - given.keys():
        raise CommandError(f"A profile's files are replaced together: give --{key} too")
    if "kind" not in given:
        kind = before["kind"] if before else None
        given["kind"] = kind if kind in formats.KINDS else formats.detect(Path(paths[0]))
    return upload.resource(None, kept | given) | content


class Create(command.ShowOne):
    """Tell the planner what the function in a port pair group does."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("name", metavar="<name>", help="Name of the profile")
        parser.add_argument(
            "--port-pair-group", required=True, metavar="<group>", help="Its name or ID"
        )
        _add_content(parser)
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> columns.Shown:
        content, neutron = _content(parsed_args), Neutron(self.app)
        group = neutron.find(GROUPS, parsed_args.port_pair_group)
        owner = {"port_pair_group_id": group["id"], "project_id": group["project_id"]}
        return columns.shown(neutron.create(PROFILES, content | owner))


class List(command.Lister):
    """List VNF profiles."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("--port-pair-group", metavar="<group>", help="Only this group's")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[list[str], Iterable[Any]]:
        neutron, filters = Neutron(self.app), {}
        if parsed_args.port_pair_group:
            filters["port_pair_group_id"] = neutron.find(GROUPS, parsed_args.port_pair_group)["id"]
        found = neutron.list(PROFILES, **filters)
        return list(_LISTED), [
            [columns.cell(key, each[key]) for key in _LISTED.values()] for each in found
        ]


class Show(command.ShowOne):
    """Show a VNF profile."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("vnf_profile", metavar="<profile>", help="Its name or ID")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> columns.Shown:
        return columns.shown(Neutron(self.app).find(PROFILES, parsed_args.vnf_profile))


class Set(command.Command):
    """Change a VNF profile. The chains that have its group are planned again."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("vnf_profile", metavar="<profile>", help="Its name or ID")
        parser.add_argument("--name", metavar="<name>", help="A new name")
        _add_content(parser)
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        neutron = Neutron(self.app)
        before = neutron.find(PROFILES, parsed_args.vnf_profile)
        if content := _content(parsed_args, before):
            neutron.update(PROFILES, before["id"], content)


class Delete(command.Command):
    """Delete VNF profiles. Their functions become opaque, and are visited in turn."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("vnf_profiles", nargs="+", metavar="<profile>", help="Names or IDs")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        neutron = Neutron(self.app)
        for identity in {neutron.find(PROFILES, each)["id"] for each in parsed_args.vnf_profiles}:
            neutron.delete(PROFILES, identity)
