"""A placed chain on one machine: a private switch for each host, and VXLAN between them."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import permutations

from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import ETHERNET_MTU
from nfp_analyzer.plan import Host, Plan, Policy
from sfc_nfp.chain import Chain, Placement
from sfc_nfp.hosts import parts
from sfc_nfp.lab import network
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.namespace import Namespace
from sfc_nfp.lab.vswitch import UNDERLAY_BRIDGE, Cable, VSwitch, vswitch
from sfc_nfp.switch.apply import Change, apply

MAX_HOSTS = 4
_HUB = "underlay"
_TUNNEL_BYTES = 50
MTU = ETHERNET_MTU - _TUNNEL_BYTES
"""For `SwitchOptions`. With more, the uplinks need the pcap driver, which loses bursts."""


class Cluster(Lab):
    """`vswitch` and `switch` are the first host's. The lab gives the hosts addresses of its own."""

    hosts: dict[str, VSwitch]
    placement: Placement

    @property
    def vswitches(self) -> list[VSwitch]:
        return list(self.hosts.values())

    def vswitch_of(self, port: str) -> VSwitch:
        return self.hosts[dict(self._ports())[port]]

    def parts(self, chain: Chain | None = None) -> dict[str, Chain]:
        """What each host applies, of the lab's chain or of a variant with all its functions."""
        return parts.split(replace(chain or self.chain, placement=self.placement))

    def _program(self, chain: Chain, host: Host | None) -> Change:
        """The first host's change, with a plan that has the functions and classes of all."""
        changes = [
            apply(self.hosts[name].switch, part, host=host, explain=True)
            for name, part in self.parts(chain).items()
        ]
        return replace(changes[0], plan=_gathered([each.plan for each in changes], chain.policy))

    def _ports(self) -> Iterator[tuple[str, str]]:
        """Each with its host."""
        chain, placement = self.chain, self.placement
        yield from ((port, placement.ends[end]) for end, port in chain.end_ports.items())
        for function in chain.policy.functions:
            hosts = placement.instances[function.name]
            if function.native and function.native.redirect:
                yield function.native.redirect, hosts[0]
            for instance, host in zip(self.instances[function.name], hosts, strict=False):
                yield from ((cable.port, host) for cable in instance.cables())

    def _start_switches(self, stack: ExitStack) -> VSwitch:
        given = self.chain.placement
        assert given, "only a placed chain has hosts"
        names = dict.fromkeys([*given.ends.values(), *sum(given.instances.values(), ())])
        if len(names) > MAX_HOSTS:
            raise InputError(f"the lab runs at most {MAX_HOSTS} hosts", self.chain.origin)
        addresses = {name: f"198.18.0.{number}" for number, name in enumerate(names, 1)}
        self.placement = replace(given, addresses=addresses, mtu=self.options.mtu)
        wire = stack.enter_context(Namespace(_HUB))
        network.prepare(wire, speaks_ip=False)
        wire.ip([f"link add {_HUB} up type bridge"])
        self.hosts = {name: stack.enter_context(vswitch(self.options)) for name in names}
        for number, (name, each) in enumerate(self.hosts.items()):
            cable = Cable("uplink", wire, f"host{number}", mtu=self.options.mtu + _TUNNEL_BYTES)
            each.join_underlay(cable, _HUB, f"{addresses[name]}/24")
        # A switch drops the packet that makes it ask for a neighbour.
        for near, far in permutations(names, 2):
            mac = self.hosts[far].switch.vsctl("get", "Interface", UNDERLAY_BRIDGE, "mac_in_use")
            self.hosts[near].switch.appctl(
                "tnl/neigh/set", UNDERLAY_BRIDGE, addresses[far], mac.strip('"\n')
            )
        return self.vswitches[0]


def _gathered(plans: list[Plan], whole: Policy) -> Plan:
    return replace(
        plans[0],
        policy=replace(whole, functions=tuple(f for each in plans for f in each.policy.functions)),
        written=replace(
            whole, functions=tuple(f for each in plans for f in each.written.functions)
        ),
        classes=tuple(one for each in plans for one in each.classes),
    )
