"""All that the back end cannot do. Each function yields the reasons against its argument.

The API refuses a change for which there is one. A chain that has one all the same, having been made
under another driver or had a port moved, is described with it as its `refusal`.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

from nfp_analyzer.errors import InputError
from sfc_nfp.chainfile import MAX_FUNCTIONS
from sfc_nfp.chainfile.wiring import MAX_INSTANCES, MAX_WEIGHT
from sfc_nfp.neutron import translation
from sfc_nfp.neutron.description import Classifier, Group, Pair, Port, PortChain, Profile

MECHANISM_DRIVER = "openvswitch"
MAX_PORTS = 100
MAX_MATCHES = 1024
"""Of a chain's classifiers together. A port range takes up to 30."""
MAX_MPLS_PATH = 4095
"""A label has 20 bits, of which the index takes 8."""

_OWNERS = {
    "trunk:subport": "a trunk's subport",
    "network:router_interface_distributed": "a distributed router's, which is on every host",
}


def against_port(port: Port) -> Iterator[str]:
    if port.driver not in (None, MECHANISM_DRIVER):
        driver = "OVN" if port.driver == "ovn" else port.driver
        yield f"port {port.id} is bound by {driver}, and only ports of ML2/OVS can be steered"
    if port.device_owner in _OWNERS:
        yield f"port {port.id} is {_OWNERS[port.device_owner]}"


def against_classifier(classifier: Classifier) -> Iterator[str]:
    if not classifier.source:
        yield f"flow classifier {classifier.id} needs a logical_source_port"
    for port in filter(None, (classifier.source, classifier.destination)):
        yield from against_port(port)


def against_pair(pair: Pair) -> Iterator[str]:
    yield from against_port(pair.ingress)
    yield from against_port(pair.egress)
    if pair.weight > MAX_WEIGHT:
        yield f"a port pair's weight is at most {MAX_WEIGHT}"


def against_kind(profile: Profile | None, allowed: Collection[str]) -> Iterator[str]:
    if profile and profile.in_switch and profile.kind not in allowed:
        kinds = f"only {', '.join(allowed)}" if allowed else "no function"
        yield f"this cloud runs {kinds} inside its switches, and not {profile.kind}"


def against_group(group: Group) -> Iterator[str]:
    if group.in_switch and (group.pairs or group.lb_fields or group.n_tuple_mapping):
        yield "a function inside the switch needs a group with no port pairs and no parameters"
    for pair in group.pairs:
        yield from against_pair(pair)
    if len(group.pairs) > MAX_INSTANCES:
        yield f"a port pair group holds at most {MAX_INSTANCES} port pairs"
    if group.pairs and not any(pair.weight for pair in group.pairs):
        yield "a port pair of weight 0 is a standby, and a group needs one that is not"
    sides = (group.profile and group.profile.settings.get("interfaces")) or {}
    if len(group.pairs) > 1 and any(
        isinstance(side, Mapping) and side.get("address") == translation.FROM_PORT
        for side in sides.values()
    ):
        yield "a profile with `address: neutron` needs a group with one port pair"


def against_chain(chain: PortChain, in_switch_kinds: Collection[str]) -> Iterator[str]:
    for classifier in chain.classifiers:
        yield from against_classifier(classifier)
        if chain.symmetric and not classifier.destination:
            yield (
                f"flow classifier {classifier.id} needs a logical_destination_port, "
                "since the chain is symmetric"
            )
    for group in chain.groups:
        yield from against_group(group)
        yield from against_kind(group.profile, in_switch_kinds)
    expected = {pair.correlation for group in chain.groups for pair in group.pairs}
    for other in sorted(map(str, expected - {None, chain.correlation})):
        yield f"a port pair expects {other}, and the chain's correlation is {chain.correlation}"
    if "mpls" in expected and chain.number > MAX_MPLS_PATH:
        yield f"a chain with a function that expects mpls needs a chain_id up to {MAX_MPLS_PATH}"
    if len(chain.groups) > MAX_FUNCTIONS:
        yield f"a port chain holds at most {MAX_FUNCTIONS} port pair groups"
    if sum(len(each.matches) for each in chain.classifiers) > MAX_MATCHES:
        yield f"its flow classifiers' port ranges take more than {MAX_MATCHES} matches"
    if len({port.id for port in chain.ports()}) > MAX_PORTS:
        yield f"a port chain has at most {MAX_PORTS} ports, its flow classifiers' included"
    ends = [each.source for each in chain.classifiers]
    ends += [each.destination for each in chain.classifiers if chain.symmetric]
    if chain.graph and chain.graph.follows:
        ends = [*chain.graph.sources]
        ends += [each.destination for each in chain.classifiers if chain.symmetric]
    if len({port.network.id for port in ends if port}) > 1:
        yield "the ports at which traffic enters a port chain must be on one network"
    yield from _port_clashes(chain)
    try:
        translation.files(chain, {"name": chain.name})
    except InputError as error:
        yield error.cause


def against_place(chain: PortChain, mates: Iterable[PortChain]) -> Iterator[str]:
    """`mates` are the chains that are linked to it in a service graph."""
    if any(each.symmetric != chain.symmetric for each in mates):
        yield "the port chains of a service graph must all be symmetric, or none"
    if chain.graph and chain.symmetric and len(chain.graph.follows) > 1:
        yield "a symmetric port chain can follow only one other, for its replies to return to"


def _port_clashes(chain: PortChain) -> Iterator[str]:
    pairs = [pair for group in chain.groups for pair in group.pairs]
    uses = Counter(port for pair in pairs for port in {pair.ingress.id, pair.egress.id})
    ends = (port for each in chain.classifiers for port in (each.source, each.destination))
    uses.update({port.id for port in ends if port})
    for port, count in uses.items():
        if count > 1:
            yield f"port {port} has two places in the chain"
