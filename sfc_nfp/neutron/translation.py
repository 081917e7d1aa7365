"""A port chain as a chain file with its rule files, all in memory."""

from collections.abc import Callable, Mapping
from ipaddress import ip_network
from typing import Any

from nfp_analyzer.fields import Family, Field, Protocol
from nfp_analyzer.match import network_range, one_of
from nfp_analyzer.notation import spell_matches
from nfp_analyzer.source import Files
from sfc_nfp import chainfile
from sfc_nfp.chain import Chain
from sfc_nfp.neutron.description import Group, Pair, Port, PortChain, Profile
from sfc_nfp.remote import bundle

FROM_PORT = "neutron"
"""As an interface's address: it has its port's MAC and addresses."""

PortName = Callable[[Port, str], str]
"""The switch port for a pair's port, given the side that it is on: ingress or egress."""


def matches(classifier: Mapping[str, Any]) -> tuple[str, ...]:
    """Of a flow classifier as the API shows it."""
    six = classifier["ethertype"] == "IPv6"
    match = {Field.FAMILY: one_of(Family.IPV6 if six else Family.IPV4)}
    if name := classifier["protocol"]:
        protocol = Protocol.ICMPV6 if six and name == "icmp" else Protocol[name.upper()]
        match[Field.NW_PROTO] = one_of(protocol)
    for end, address, port in (
        ("source", Field.IPV6_SRC if six else Field.NW_SRC, Field.TP_SRC),
        ("destination", Field.IPV6_DST if six else Field.NW_DST, Field.TP_DST),
    ):
        if prefix := classifier[f"{end}_ip_prefix"]:
            match[address] = (network_range(ip_network(prefix, strict=False)),)
        low, high = classifier[f"{end}_port_range_min"], classifier[f"{end}_port_range_max"]
        if (low, high) != (None, None):
            match[port] = ((low or 0, 65535 if high is None else high),)
    return tuple(spell_matches([match]))


def document(chain: PortChain, port_name: PortName | None = None) -> dict[str, Any]:
    """The chain file, as data. It has no `ports` of its own: those are the back end's."""
    plan = chain.plan
    # Without a classifier nothing is steered to it, and it is planned as if for all traffic.
    classifier = list(dict.fromkeys(text for each in chain.classifiers for text in each.matches))
    optional = {
        "classifier": classifier,
        "shadow": plan.shadow,
        "speculate": plan.speculate,
        "reorder": plan.reorder,
        "arrival_rate": plan.arrival_rate,
    }
    return {
        "name": chain.name,
        "symmetric": chain.symmetric,
        **{key: value for key, value in optional.items() if value},
        **({} if plan.moves is None else {"moves": list(plan.moves)}),
        "functions": [_function(group, port_name) for group in chain.groups],
    }


def files(chain: PortChain, written: Mapping[str, Any] | None = None) -> Files:
    """The chain file and all that it names. `written` stands in for `document`'s."""
    bundles = {each.name: each.profile.files for each in chain.groups if each.profile}
    return bundle.files(written or document(chain), bundles)


def load(chain: PortChain, written: Mapping[str, Any] | None = None) -> Chain:
    """This parses a tenant's rule files, so call it in a process that has limits."""
    return chainfile.load(bundle.PATH, files=files(chain, written))


def _function(group: Group, port_name: PortName | None) -> dict[str, Any]:
    # A tap returns nothing, so whatever it is, it only reads and holds nothing back.
    function: dict[str, Any] = {"name": group.name, "kind": "ids" if group.tap else "opaque"}
    if group.profile:
        function |= _profile(group.profile, group.name)
    if group.tap:
        function["mode"] = "tap"
    if len(group.pairs) == 1 and function.get("interfaces"):
        function["interfaces"] = _interfaces(function["interfaces"], group.pairs[0])
    instances = [_instance(pair, group.tap, port_name) for pair in group.pairs]
    if len(instances) > 1:
        function["instances"] = instances
    elif instances and port_name:
        function["ports"] = instances[0]["ports"]
    return function


def _profile(profile: Profile, folder: str) -> dict[str, Any]:
    keys = {"kind": profile.kind, **bundle.placed(folder, profile.settings)}
    return keys | ({"authoritative": True} if profile.authoritative else {})


def _interfaces(stated: Mapping[str, Any], pair: Pair) -> dict[str, Any]:
    sides = dict(stated)
    for side, port in (("ingress", pair.ingress), ("egress", pair.egress)):
        if isinstance(given := sides.get(side), Mapping) and given.get("address") == FROM_PORT:
            sides[side] = {"mac": port.mac, **given, "address": list(port.addresses)}
    return sides


def _instance(pair: Pair, tap: bool, port_name: PortName | None) -> dict[str, Any]:
    instance: dict[str, Any] = {"weight": pair.weight} if pair.weight else {"standby": True}
    if port_name:
        instance["ports"] = {"ingress": port_name(pair.ingress, "ingress")}
        if not tap:
            instance["ports"]["egress"] = port_name(pair.egress, "egress")
    return instance
