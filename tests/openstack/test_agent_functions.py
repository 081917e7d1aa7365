"""Functions with one port: shared, several in a group, secured, and those that expect a header."""

import errno
import socket
import threading
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from types import SimpleNamespace

import pytest

from nfp_analyzer.fields import Family
from sfc_nfp.lab.openstack.cloud import eventually
from sfc_nfp.lab.openstack.rest import Refused
from sfc_nfp.neutron.agent import ports
from sfc_nfp.neutron.agent.arrivals import Arrivals

PATIENCE = 60
PORT, OTHER = 6000, 7000
VIP, FORGED = "10.1.0.250", "10.1.0.251"
IP_RECVERR = 11
ETHERTYPES = {"mpls": 0x8847, "nsh": 0x894F}
FAMILIES = {Family.IPV4: socket.AF_INET, Family.IPV6: socket.AF_INET6}


@pytest.fixture(scope="module")
def net(tenancy):
    made = SimpleNamespace(
        client=tenancy.server("client"),
        server=tenancy.server("server"),
        remote=tenancy.server("remote", "compute2"),
        near=tenancy.server("near", secured=False),
        far=tenancy.server("far", "compute2", secured=False),
        secured=tenancy.server("secured"),
    )
    for each in (made.near, made.far, made.secured):
        each.namespace.sysctl({"ipv4/ip_forward": 1})
    tenancy.wait_active()
    return made


@pytest.fixture
def sfc(tenancy, net):
    """Makes resources that go as the test ends."""
    neutron = tenancy.project.neutron

    def create(collection, **fields):
        made = neutron.create(f"sfc/{collection}", **fields)["id"]
        stack.callback(neutron.delete, f"sfc/{collection}", made)
        return made

    def group(*functions, correlation=None, **parameters):
        stated = {"service_function_parameters": {"correlation": correlation}}
        pairs = [
            create("port_pairs", ingress=each.port["id"], egress=each.port["id"], **stated)
            for each in functions
        ]
        return create("port_pair_groups", port_pairs=pairs, port_pair_group_parameters=parameters)

    def chain(
        groups,
        low=PORT,
        high=None,
        *,
        source=net.client,
        destination=net.server,
        families=("IPv4",),
        narrow=False,
        **parameters,
    ):
        classifiers = [
            create(
                "flow_classifiers",
                ethertype=each,
                protocol="udp",
                source_ip_prefix=f"{source.address()}/32" if narrow else None,
                destination_port_range_min=low,
                destination_port_range_max=high or low,
                logical_source_port=source.port["id"],
                logical_destination_port=destination.port["id"],
            )
            for each in families
        ]
        return create(
            "port_chains",
            port_pair_groups=groups,
            flow_classifiers=classifiers,
            chain_parameters={"symmetric": True, **parameters},
        )

    def plan(identity, state="ACTIVE"):
        def found():
            shown = neutron.show("sfc/port_chain_plans", identity)
            return shown if shown["state"] == state else None

        return eventually(found, f"the plan to be {state}", PATIENCE)

    with ExitStack() as stack:
        yield SimpleNamespace(create=create, group=group, chain=chain, plan=plan)


@contextmanager
def udp(host, family=Family.IPV4):
    with host.namespace.socket(FAMILIES[family], socket.SOCK_DGRAM) as made:
        made.settimeout(0.5)
        yield made


def echoes(net, port=PORT, payload=b"hello", family=Family.IPV4, sender=None, source=None, at=None):
    """With a `source`, which gets no reply, only whether it arrives."""
    with udp(sender or net.client, family) as near, udp(net.server, family) as far:
        far.bind(("", at or port))
        if source:
            near.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)
            near.bind((source, 0))
        with suppress(TimeoutError):
            near.sendto(payload, (net.server.address(family), port))
            data, origin = far.recvfrom(4096)
            if source:
                return origin[0] == source
            far.sendto(data, origin)
            return near.recv(4096) == payload
    return False


def passes(*arguments, **options):
    return eventually(lambda: echoes(*arguments, **options), "an echo", PATIENCE)


def forwarded(router):
    names, values = router.namespace.run("cat", "/proc/net/snmp").splitlines()[:2]
    return int(values.split()[names.split().index("ForwDatagrams")])


def error_for(net, port, ttl):
    with udp(net.client) as near, pytest.raises(OSError) as raised:
        near.setsockopt(socket.SOL_IP, IP_RECVERR, 1)
        near.setsockopt(socket.SOL_IP, socket.IP_TTL, ttl)
        near.settimeout(5)
        near.connect((net.server.address(), port))
        near.send(b"hello")
        near.recv(64)
    return raised.value.errno


def test_a_shared_function_gets_fragments_and_errors_and_can_speak(net, sfc):
    group = sfc.group(net.near)
    other = sfc.chain([sfc.group(net.far), group], PORT + 1, source=net.secured)
    for chain in (sfc.chain([group]), other):
        sfc.plan(chain)
    passes(net)
    passes(net, PORT + 1, sender=net.secured)
    before = forwarded(net.near)
    passes(net, PORT, bytes(2000))
    assert forwarded(net.near) >= before + 4
    assert error_for(net, PORT, ttl=1) == errno.EHOSTUNREACH
    before = forwarded(net.near)
    assert error_for(net, PORT, ttl=64) == errno.ECONNREFUSED
    assert forwarded(net.near) == before + 2
    passes(net, OTHER, sender=net.near)
    # This is what a NAT would make of the other chain's traffic, so it goes where that would.
    before = forwarded(net.near)
    passes(net, PORT + 1, sender=net.far)
    assert forwarded(net.near) >= before + 2


@pytest.mark.parametrize("server", ["server", "remote"])
def test_fragments_and_errors_keep_to_their_connections_chain(net, sfc, server):
    routers = {PORT: net.near, PORT + 1: net.far}
    server = getattr(net, server)
    for port, router in routers.items():
        sfc.plan(sfc.chain([sfc.group(router)], port, destination=server))
    for port in routers:
        passes(SimpleNamespace(client=net.client, server=server), port)
        before = {each: forwarded(its) for each, its in routers.items()}
        with udp(net.client) as near:
            near.settimeout(PATIENCE)
            near.connect((server.address(), port))
            with udp(server) as far:
                far.settimeout(PATIENCE)
                far.bind(("", port))
                near.send(b"question")
                far.sendto(bytes(2000), far.recvfrom(4096)[1])
                near.send(near.recv(4096))
                assert len(far.recv(4096)) == 2000
            near.send(b"anyone?")
            with pytest.raises(ConnectionRefusedError):
                near.recv(64)
        grown = {each: forwarded(its) - before[each] for each, its in routers.items()}
        assert grown.pop(port) >= 7 and not any(grown.values())


def test_chains_that_a_shared_function_confuses_say_so(tenancy, net, sfc):
    mapping = {
        "ingress_n_tuple": {"source_ip_prefix": "10.1.0.0/24"},
        "egress_n_tuple": {"source_ip_prefix": f"{VIP}/32"},
    }
    group = sfc.group(net.near, ppg_n_tuple_mapping=mapping)
    other = sfc.chain([group, sfc.group(net.far)], source=net.secured, narrow=True)
    for chain in (sfc.chain([group], narrow=True), other):
        assert "another port chain" in sfc.plan(chain, "DEGRADED")["reason"]


def test_routers_are_chosen_by_lb_fields_and_fail_over(cloud, net, sfc):
    routers, span = (net.near, net.far), range(PORT, PORT + 32, 2)
    group = sfc.group(*routers, lb_fields=["udp_dst"])
    chain = sfc.chain([group], span[0], span[-1])
    sfc.plan(chain)

    def takers(port):
        before = [*map(forwarded, routers)]
        for _ in range(4):
            passes(net, port)
        return tuple(forwarded(each) > old for each, old in zip(routers, before, strict=True))

    assert {takers(port) for port in span} == {(True, False), (False, True)}
    for failing in routers:
        eventually(
            lambda: (
                sum(
                    each.switch.vsctl("--columns=external_ids", "list", "Interface").count(
                        "answered"
                    )
                    for each in cloud.hosts.values()
                )
                >= 4
            ),
            "both to answer",
            PATIENCE,
        )
        failing.namespace.sysctl({"ipv4/ip_forward": 0, "ipv4/conf/all/arp_ignore": 8})
        try:
            assert "does not answer" in sfc.plan(chain, "DEGRADED")["reason"]
            for port in span:
                passes(net, port)
        finally:
            failing.namespace.sysctl({"ipv4/ip_forward": 1, "ipv4/conf/all/arp_ignore": 0})
        if failing is net.near:
            sfc.create(
                "vnf_profiles",
                port_pair_group_id=group,
                kind="firewall",
                settings={"mode": "routed"},
            )
        sfc.plan(chain)


def test_a_secured_function_sends_only_from_the_chains_addresses(cloud, tenancy, net, sfc):
    chain = sfc.chain([sfc.group(net.secured)], symmetric=False)
    sfc.plan(chain)
    before = forwarded(net.secured)
    passes(net)
    assert forwarded(net.secured) > before
    passes(net, sender=net.secured, source=net.secured.address())
    for address in (FORGED, VIP):
        assert not echoes(net, sender=net.secured, source=address)
    pairs = [{"ip_address": VIP}]
    cloud.admin.neutron.update("ports", net.client.port["id"], allowed_address_pairs=pairs)
    passes(net, source=VIP)
    assert not echoes(net, sender=net.secured, source=FORGED)


def test_a_new_port_is_held_until_a_later_pull_has_hooked_it(cloud, net):
    switch = replace(cloud.hosts["compute1"].integration, protocol="OpenFlow13")
    arrivals, port = Arrivals(switch, {}, lambda: None), net.client.port["id"]
    passes(net)
    early = arrivals.begin_pull()
    arrivals.arrive(port, ports.Watch(switch).read().plugged[port])
    try:
        arrivals.settle(early, lambda _: True)
        arrivals.settle(arrivals.begin_pull(), lambda _: False)
        eventually(lambda: not echoes(net), "the port to be held", PATIENCE)
    finally:
        arrivals.settle(arrivals.begin_pull(), lambda _: True)
    passes(net)


@contextmanager
def aware(function, header, rewrite=lambda frame: frame):
    """Lowers the index of each frame and sends it back. Yields the paths and indexes it saw."""
    seen, done, ethertype = [], threading.Event(), ETHERTYPES[header]
    start, shift = (14, 12) if header == "mpls" else (18, 0)

    def serve():
        while not done.is_set():
            with suppress(TimeoutError):
                frame = rewrite(wire.recv(4096))
                word = int.from_bytes(frame[start : start + 4])
                seen.append(divmod(word >> shift, 256))
                lowered = (word - (1 << shift)).to_bytes(4)
                wire.send(frame[6:12] + frame[:6] + frame[12:start] + lowered + frame[start + 4 :])

    with function.namespace.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
        function.namespace.call(lambda: wire.bind((function.interface.name, ethertype)))
        wire.settimeout(0.05)
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield seen
        finally:
            done.set()
            thread.join()


def path_of(tenancy, chain):
    return tenancy.project.neutron.show("sfc/port_chains", chain)["chain_id"]


@pytest.mark.parametrize("header", ETHERTYPES)
def test_functions_get_the_header_that_they_expect(tenancy, net, sfc, header):
    groups = [sfc.group(each, correlation=header) for each in (net.near, net.far)]
    chain = sfc.chain(groups, families=("IPv4", "IPv6"), correlation=header)
    sfc.plan(chain)
    path = path_of(tenancy, chain)
    assert not echoes(net)
    with aware(net.near, header) as first, aware(net.far, header) as second:
        for family in Family:
            passes(net, family=family)
            first.clear(), second.clear()
            passes(net, family=family)
            assert first[-2:] == [(path, 255), (path, 254)]
            assert second[-2:] == [(path, 254), (path, 255)]


def test_a_graph_branches_by_its_chains_classifiers(tenancy, net, sfc):
    near, far = (sfc.group(each, correlation="nsh") for each in (net.near, net.far))
    usual = {"correlation": "nsh", "symmetric": False}
    root = sfc.chain([near], PORT, PORT + 2, **usual)
    # A chain below another takes no traffic from its classifiers' own source port.
    branches = [
        sfc.chain(groups, port, source=net.secured, **usual)
        for port, groups in ((OTHER + 1, [far]), (OTHER + 2, [near, far]))
    ]
    both_ways = sfc.chain([far, near], OTHER + 9, correlation="nsh")
    with pytest.raises(Refused, match="symmetric"):
        sfc.create("service_graphs", port_chains={root: [both_ways]})
    sfc.create("service_graphs", port_chains={root: branches})
    for chain in (root, *branches):
        sfc.plan(chain)
    top, one, two = (path_of(tenancy, each) for each in (root, *branches))

    def reclassify(frame):
        """networking-sfc lets no two chains' classifiers overlap. This also drops the checksum."""
        port = OTHER + int.from_bytes(frame[74:76]) % 1000
        return frame[:74] + port.to_bytes(2) + frame[76:78] + bytes(2) + frame[80:]

    with aware(net.near, "nsh", reclassify) as first, aware(net.far, "nsh") as second:
        for port, sender, expected in (
            (PORT, net.client, ({top}, set())),
            (PORT + 1, net.client, ({top}, {one})),
            (PORT + 2, net.client, ({top, two}, {two})),
            (OTHER + 1, net.secured, (set(), set())),
        ):
            passes(net, port, sender=sender, at=OTHER + port % 1000)
            assert ({path for path, _ in first}, {path for path, _ in second}) == expected
            first.clear(), second.clear()


def test_replies_go_back_up_a_graph_across_hosts(tenancy, net, sfc):
    ports = dict.fromkeys(("destination_port_range_min", "destination_port_range_max"), OTHER)
    mapping = {"egress_n_tuple": ports}
    top = sfc.chain(
        [sfc.group(net.far, correlation="nsh", ppg_n_tuple_mapping=mapping)], correlation="nsh"
    )
    branch = sfc.chain([sfc.group(net.near, correlation="nsh")], OTHER, correlation="nsh")
    sfc.create("service_graphs", port_chains={top: [branch]})
    for chain in (top, branch):
        sfc.plan(chain)

    def reclassify(frame):
        asking = frame[74:76] == PORT.to_bytes(2)
        return (
            frame[:74] + OTHER.to_bytes(2) + frame[76:78] + bytes(2) + frame[80:]
            if asking
            else frame
        )

    with aware(net.far, "nsh", reclassify) as above, aware(net.near, "nsh") as below:
        passes(net, at=OTHER)
        above.clear(), below.clear()
        passes(net, at=OTHER)
        assert len(above) >= 2 and len(below) >= 2


def test_a_function_inside_the_switch_drops_and_alerts(cloud, tenancy, net, sfc):
    group = sfc.group()
    cloud.admin.neutron.create(
        "sfc/vnf_profiles",
        project_id=tenancy.project.id,
        port_pair_group_id=group,
        kind="dpi",
        settings={"params": {"literals": ["forbidden"], "policy": "discard"}},
    )
    chain = sfc.chain([group], destination=net.remote)
    sfc.plan(chain)
    across = SimpleNamespace(client=net.client, server=net.remote)
    passes(across)
    assert not echoes(across, payload=b"a forbidden word")
    [alert] = eventually(lambda: sfc.plan(chain)["alerts"], "the alert", PATIENCE)
    assert alert["policy"] == "discard"
    assert sfc.plan(chain)["counters"]["functions"][alert["function"]]["discarded"] == 1
