"""Where the switch sends what arrives on a port that chains share."""

import re
from ipaddress import ip_interface
from random import Random

import pytest

from nfp_analyzer.claims import claims
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Direction
from nfp_analyzer.function import Function, Interface, Mode, Sides
from nfp_analyzer.match import fits
from nfp_analyzer.match_syntax import parse_match, parse_packet
from nfp_analyzer.plan import Policy
from sfc_nfp.lab.vswitch import SwitchOptions, vswitch
from sfc_nfp.openflow.ends import MAX_ROUTERS, End, resolution, shared_flows
from traced import HERE

STRAIGHT = "straight"
SOLICITATION = "icmp6,icmpv6_type=135,nw_ttl=255"


def end(chain, classifier, *, routed=False, addresses=(), mac=None):
    sides = Sides((Interface("eth0", tuple(map(ip_interface, addresses)), mac),))
    function = Function(
        "f", HERE, "ips", Mode.ROUTED if routed else Mode.BRIDGED, "ips", sides=sides
    )
    policy = Policy("c", (function,), parse_match(classifier, HERE))
    way = Direction.FORWARD
    return End(chain, way, 1, 2, claims(policy)[way], routed, resolution(policy, way))


@pytest.fixture(scope="module")
def load():
    with vswitch(SwitchOptions(plugin=False)) as running:
        switch = running.switch

        def takers(packet):
            steps = switch.appctl("ofproto/trace", switch.bridge, f"in_port=1,{packet}")
            assert "Translation failed" not in steps
            hops = re.findall(r"^ +set_field:(0x\w+)->reg0", steps, re.M)
            return [int(each, 16) >> 8 for each in hops] + [STRAIGHT] * ("output:2" in steps)

        def loading(ends):
            switch.ofctl("del-flows")
            switch.ofctl("add-flows", "-", stdin="\n".join(map(str, shared_flows(ends, None))))
            return takers

        yield loading


def test_the_links_own_traffic_gets_past_no_chain_that_owns_it(load):
    owner = end(1, "icmp6,ipv6_src=fe80::1")
    takers = load([owner, end(2, "udp"), end(3, "tcp6", routed=True)])
    for kind in (130, 133, 134, 137, 143):
        assert takers(f"icmp6,ipv6_src=fe80::1,icmpv6_type={kind}") == [1]
        assert takers(f"icmp6,ipv6_src=fe80::2,icmpv6_type={kind}") == [3, STRAIGHT]
    assert takers(f"{SOLICITATION},ipv6_src=fe80::1") == [3, 1]
    assert takers("icmp6,icmpv6_type=135,nw_ttl=64,ipv6_src=fe80::1") == [1]
    assert takers(f"{SOLICITATION},ipv6_src=fe80::2") == takers("arp") == [3, STRAIGHT]

    takers = load([end(1, "icmp6", routed=True), end(2, "udp"), end(3, "tcp6", routed=True)])
    assert takers("icmp6,icmpv6_type=134") == [1]
    assert takers(SOLICITATION) == [1, 3]


def test_a_thousand_routers_each_hear_their_own_address(load):
    def router(n):
        addresses = f"10.{n // 256}.{n % 256}.1/24", f"fd00:{n:x}::1/64"
        mac = f"02:00:00:00:{n // 256:02x}:{n % 256:02x}"
        return end(n, f"ip,nw_dst={addresses[0]}", routed=True, addresses=addresses, mac=mac)

    takers = load([*map(router, range(1, 1000)), end(1000, "tcp6", routed=True)])
    assert takers("arp,arp_tpa=10.2.1.1") == takers("udp,nw_dst=10.2.1.9") == [513]
    assert takers(f"{SOLICITATION},nd_target=fd00:201::1") == [513]
    assert takers("icmp6,icmpv6_type=136,nw_ttl=255,dl_dst=02:00:00:00:02:01") == [513]
    assert takers("arp,arp_tpa=192.0.2.1") == [1000]


def test_routers_without_addresses_have_a_limit(load):
    ends = [end(n, f"udp,tp_dst={n}", routed=True) for n in range(1, MAX_ROUTERS + 2)]
    assert load(ends[:-1])("arp") == list(range(1, MAX_ROUTERS + 1))
    with pytest.raises(InputError, match=f"at most {MAX_ROUTERS} chains"):
        shared_flows(ends, None)


def test_a_fragment_enters_a_chain_only_if_no_other_may_own_it(load):
    random, seen = Random(1), set()

    def network(field):
        length = random.choice([23, 24, 24, 24, 25])
        return f"{field}=10.0.{random.randrange(0, 32, 2)}.0/{length}"

    def classifier(port):
        fields = random.choice([["nw_src"], ["nw_dst"], ["nw_src", "nw_dst"]])
        return ",".join(["udp", f"tp_dst={port}", *map(network, fields)])

    ends = [end(n, classifier(n)) for n in random.sample(range(1, 1900), 30)]
    takers = load(ends)
    for _ in range(150):
        source, destination = (f"10.0.{random.randrange(32)}.{random.randrange(256)}" for _ in "sd")
        text = f"udp,nw_src={source},nw_dst={destination},nw_frag=later"
        packet = parse_packet(text, HERE)
        owners = [e.chain for e in ends if any(fits(match, packet) for match in e.claim.related)]
        assert takers(text) == ([] if len(owners) > 1 else owners or [STRAIGHT]), text
        seen.add(min(len(owners), 2))
    assert seen == {0, 1, 2}


def test_flows_grow_with_the_chains_and_not_with_their_pairs():
    def flows(count):
        sides = ("nw_src", "nw_dst")
        texts = (f"udp,tp_dst={n},{sides[n % 2]}=10.0.{n}.0/24" for n in range(1, count + 1))
        return len(shared_flows([end(n, text) for n, text in enumerate(texts, 1)], None))

    assert flows(200) < 2.1 * flows(100)
