"""openstack sfc port chain export, and service graph export.

Of the stock driver they need only the stock API.
"""

import argparse
import gzip
import re
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from osc_lib.command import command
from osc_lib.exceptions import CommandError

from nfp_analyzer.source import Files
from sfc_nfp.chainfile.functions import NAME_LENGTH
from sfc_nfp.cli import output
from sfc_nfp.neutron import service_graph, translation
from sfc_nfp.neutron.description import (
    Classifier,
    Group,
    Network,
    Pair,
    PlanSettings,
    Port,
    PortChain,
    Profile,
)
from sfc_nfp.osc.api import CHAINS, GRAPHS, GROUPS, PLANS, PROFILES, Neutron, Resource
from sfc_nfp.remote import bundle

_HINT = "# Give each opaque function its `kind` and `rules`; `sfc-nfp plan` then shows the gain.\n"
_ANY_PORT = Port("", "", Network(""))


class _Export(command.Command):
    noun: str

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("resource", metavar=f"<{self.noun}>", help="Its name or ID")
        parser.add_argument(
            "--directory",
            type=Path,
            metavar="<directory>",
            help="A new or empty one, for chain.yaml and the profiles' rule files "
            "(default: print the chain file alone)",
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        neutron, folder = Neutron(self.app), parsed_args.directory
        if folder and folder.exists() and any(folder.iterdir()):
            raise CommandError(f"{folder} is not empty")
        chains, files = self.read(neutron, parsed_args.resource)
        contents = dict(files.contents)
        if any(not (each.profile or each.tap) for chain in chains for each in chain.groups):
            contents[bundle.PATH] = _HINT.encode() + contents[bundle.PATH]
        if not folder:
            self.app.stdout.write(contents.pop(bundle.PATH).decode())
            if contents:
                output.warn("--directory also writes the rule files that it names")
            return
        for path, data in contents.items():
            target = folder / path.relative_to(bundle.ROOT)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)

    def read(self, neutron: Neutron, name: str) -> tuple[list[PortChain], Files]:
        raise NotImplementedError


class Export(_Export):
    """Write a port chain as a chain file, for `sfc-nfp plan`, `verify` and `demo`."""

    noun = "port-chain"

    def read(self, neutron: Neutron, name: str) -> tuple[list[PortChain], Files]:
        chain = _chain(neutron, neutron.find(CHAINS, name))
        return [chain], translation.files(chain)


class ExportGraph(_Export):
    """Write a service graph as one chain file with edges, for `sfc-nfp plan` and `place`."""

    noun = "service-graph"

    def read(self, neutron: Neutron, name: str) -> tuple[list[PortChain], Files]:
        graph = neutron.find(GRAPHS, name)
        links = graph["port_chains"]
        members = dict.fromkeys((*links, *(each for below in links.values() for each in below)))
        chains = [_chain(neutron, neutron.show(CHAINS, each)) for each in members]
        return chains, service_graph.files(_name(graph), links, chains)


def _chain(neutron: Neutron, chain: Resource) -> PortChain:
    plan, profiles = PlanSettings(), {}
    if neutron.has_profiles:
        keys = [each.name for each in fields(PlanSettings)]
        stated = neutron.show(PLANS, chain["id"], fields=keys)
        plan = PlanSettings(**{key: stated[key] for key in keys if key in stated})
        found = neutron.list(PROFILES, port_pair_group_id=chain["port_pair_groups"])
        profiles = {each["port_pair_group_id"]: each for each in found}
    groups: list[Group] = []
    for identity in chain["port_pair_groups"]:
        group = _group(neutron, neutron.show(GROUPS, identity), profiles.get(identity))
        taken = {each.name for each in groups} | {bundle.PATH.name}
        groups.append(replace(group, name=identity[:8]) if group.name in taken else group)
    classifiers = (neutron.show("sfc/flow_classifiers", each) for each in chain["flow_classifiers"])
    return PortChain(
        id=chain["id"],
        name=_name(chain),
        project_id=chain["project_id"],
        number=chain["chain_id"],
        classifiers=tuple(
            Classifier(each["id"], translation.matches(each), None) for each in classifiers
        ),
        groups=tuple(groups),
        symmetric=chain["chain_parameters"].get("symmetric", False),
        plan=plan,
    )


def _group(neutron: Neutron, group: Resource, profile: Resource | None) -> Group:
    pairs = []
    for identity in group["port_pairs"]:
        pair = neutron.show("sfc/port_pairs", identity)
        ingress, egress = (
            _port(neutron, pair[side])
            if profile and "interfaces" in profile["settings"]
            else _ANY_PORT
            for side in ("ingress", "egress")
        )
        weight = pair["service_function_parameters"].get("weight", 1)
        pairs.append(Pair(identity, ingress, egress, int(weight)))
    its_profile = _profile(neutron, profile) if profile else None
    return Group(group["id"], _name(group), tuple(pairs), its_profile, group["tap_enabled"])


def _port(neutron: Neutron, identity: str) -> Port:
    port = neutron.show("ports", identity)
    addresses = (
        f"{each['ip_address']}/{neutron.show('subnets', each['subnet_id'])['cidr'].split('/')[1]}"
        for each in port["fixed_ips"]
    )
    return Port(
        identity, port["mac_address"], Network(port["network_id"]), tuple(sorted(addresses))
    )


def _profile(neutron: Neutron, profile: Resource) -> Profile:
    """Every file goes under the function's folder, whatever its name."""
    files = neutron.show(PROFILES, profile["id"], fields="files")["files"]
    for name in files:
        bundle.check_name(name)
    if any(name.startswith("/") for name in files):
        output.warn(f"profile {profile['name']} includes files by absolute paths: adjust them")
    settings = bundle.renamed(profile["settings"], lambda name: name.lstrip("/"))
    files = {name.lstrip("/"): text for name, text in files.items()}
    return Profile(profile["kind"], profile["authoritative"], settings, "", files)


def _name(resource: Resource) -> str:
    name = re.sub(r"[^\w.-]+", "-", resource["name"] or "", flags=re.ASCII).strip(".-")
    return name[:NAME_LENGTH] or resource["id"][:8]
