"""The window and the join on a switch with userspace TSO, between ends that send large segments.

The functions' ports offer no offload, so a packet that reaches them uncut is dropped.
"""

import random
import socket
import struct
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import dpkt
import pytest
from plugin_rig import PATIENCE, Wire, frame, tagged

from nfp_analyzer.fields import Family
from nfp_analyzer.plan import Move
from sfc_nfp import chainfile
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.vswitch import SwitchOptions
from sfc_nfp.lab.wiring import CLIENT, END_DEVICE, SERVER
from sfc_nfp.plugin import build, control, install
from sfc_nfp.plugin.apps import PORT
from sfc_nfp.switch.status import status

ADDRESS_FAMILY = {Family.IPV4: socket.AF_INET, Family.IPV6: socket.AF_INET6}
DATA = random.Random(1).randbytes(2_000_000)
SEGMENTS = len(DATA) // 1500
PACKET_VNET_HDR = 263, 15
FIREWALL = "*filter\n-A FORWARD -p udp --dport 9 -j DROP\nCOMMIT\n"
FILES = {
    "chain.yaml": """
        name: tso
        speculate: true
        functions:
          - {name: fw, kind: iptables, rules: [fw.v4, fw.v6], authoritative: true}
          - {name: reader, kind: probe}
    """,
    "fw.v4": FIREWALL.replace("COMMIT", "-A FORWARD -s 192.0.2.66 -j DROP\nCOMMIT"),
    "fw.v6": FIREWALL.replace("COMMIT", "-A FORWARD -s 2001:db8:66::1 -j DROP\nCOMMIT"),
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Lab]:
    folder = tmp_path_factory.mktemp("tso")
    for name, text in FILES.items():
        (folder / name).write_text(text)
    options = SwitchOptions(ports=2, tso_ports=(CLIENT, SERVER))
    with Lab(chainfile.load(folder / "chain.yaml"), options) as made:
        yield made


def sockets(lab: Lab, family: Family, kind: int) -> list[socket.socket]:
    made = [end.namespace.socket(ADDRESS_FAMILY[family], kind) for end in (lab.client, lab.server)]
    for each in made:
        each.settimeout(PATIENCE)
    made[1].bind((str(lab.server.address(family)), 0))
    return made


def transfer(lab: Lab, family: Family) -> None:
    client, server = sockets(lab, family, socket.SOCK_STREAM)
    with client, server, ThreadPoolExecutor(1) as pool:
        server.listen()
        client.connect(server.getsockname())
        with server.accept()[0] as accepted:
            accepted.settimeout(PATIENCE)
            for near, far in ((client, accepted), (accepted, client)):
                sent = pool.submit(near.sendall, DATA)
                with far.makefile("rb") as stream:
                    assert stream.read(len(DATA)) == DATA
                sent.result()


def offload_counters(lab: Lab) -> dict[str, int]:
    with control.connect(lab.switch) as plugin:
        return plugin.offload_counters()


def cross(lab: Lab, family: Family) -> dict[str, dict]:
    """Send TCP both ways and a datagram, see that the plug-in cut them, and give apps' counters."""
    before = offload_counters(lab)
    transfer(lab, family)
    client, server = sockets(lab, family, socket.SOCK_DGRAM)
    with client, server:
        client.sendto(b"its checksum is left to the device", server.getsockname())
        assert server.recv(100) == b"its checksum is left to the device"
    more = {name: value - before[name] for name, value in offload_counters(lab).items()}
    # Only a packet larger than the MTU counts as segmented.
    assert more["segments"] > max(SEGMENTS, 2 * more["segmented"])
    assert more["checksummed"] > 0
    assert more["malformed"] == more["no_buffer"] == more["queue_full"] == 0
    deadline = time.monotonic() + PATIENCE
    while True:
        [chain] = status(lab.switch)
        if not any(app.get("lag") for app in chain["apps"].values()):
            return chain["apps"]
        assert time.monotonic() < deadline, chain["apps"]


@pytest.mark.parametrize("family", Family)
def test_tcp_crosses_a_mirrored_reader(lab: Lab, family: Family) -> None:
    assert lab.apply(lab.variant(only=["reader"])).no_plugin is None
    window = cross(lab, family)["reader/window"]
    assert window["released"] == window["returned"] > 2 * SEGMENTS
    assert window["swallowed"] == window["unmatched"] == window["in_line"] == 0


@pytest.mark.parametrize("family", Family)
def test_tcp_crosses_a_join(lab: Lab, family: Family) -> None:
    assert lab.apply(lab.variant(moves=[Move.JOIN])).no_plugin is None
    joins = cross(lab, family)
    for join in (joins["fw/join/forward"], joins["reader/join/reverse"]):
        assert join["released"] > SEGMENTS
        assert join["forked"] > 0 == join["unmatched"] == join["malformed"]


def send_large(lab: Lab, packet: bytes, l4: int, family: Family) -> None:
    """As a guest would: one frame, with a virtio header that asks for a checksum and for TSO."""
    header = struct.pack("=BBHHHH", 1, 1 if family is Family.IPV4 else 4, l4 + 20, 1400, l4, 16)
    with lab.client.namespace.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
        raw.setsockopt(*PACKET_VNET_HDR, 1)
        raw.bind((END_DEVICE, 0))
        raw.send(header + packet)


@pytest.mark.parametrize("family", Family)
def test_segments_keep_a_tenants_tag(lab: Lab, family: Family) -> None:
    lab.apply(lab.variant(only=["reader"]))
    ipv6 = {"source": "fd00::1", "destination": "fd01::1"} if family is Family.IPV6 else {}
    packet = tagged(frame(DATA[:20_000], tcp=True, **ipv6), 5)
    before, server = offload_counters(lab), Wire(lab.server.namespace, END_DEVICE)
    with server.socket:
        send_large(lab, packet, len(packet) - 20_020, family)
        segments: list[bytes] = []
        while len(segments) < 14:  # The ends' own neighbour probes pass too.
            segments += [each for each in server.take(1) if each[12:14] == b"\x81\0"]
    assert offload_counters(lab)["segmented"] == before["segmented"] + 1
    assert {each[:18] for each in segments} == {packet[:18]}
    assert max(map(len, segments)) == 18 + 1500
    assert (
        b"".join(dpkt.ethernet.Ethernet(each).data.data.data for each in segments) == DATA[:20_000]
    )


def test_a_port_too_small_for_the_segments_does_without_the_plugin(lab: Lab) -> None:
    assert control.obstacle(lab.switch, least_mtu=1500) is None
    assert "--mtu 1400" in control.obstacle(lab.switch, least_mtu=1400)
    lab.switch.vsctl(*install.commands_for(lab.switch, build.build(), 1400))
    try:
        assert control.obstacle(lab.switch, least_mtu=1400) is None
    finally:
        lab.switch.vsctl(*install.commands_for(lab.switch, build.build(), 1500))


def test_without_the_plugin_the_port_leads_nowhere(lab: Lab) -> None:
    """Last, since it leaves the switch without the plug-in."""
    switch = lab.switch
    extra = switch.vsctl("get", "Open_vSwitch", ".", "other_config:dpdk-extra").strip()
    extra = extra.replace(f" -d {build.build()}", "")
    switch.vsctl("set", "Open_vSwitch", ".", f"other_config:dpdk-extra={extra}")
    lab.vswitch.restart()
    assert install.port_takes_tso(switch)
    assert "does not answer" in control.obstacle(switch)

    links = {name for _, name in lab.vswitch.namespace.call(socket.if_nameindex)}
    veths = {
        lab.vswitch.veth(port)
        for port in switch.vsctl("list-ports", switch.bridge).split()
        if port != PORT
    }
    assert links - veths == {"lo", "ovs-netdev", switch.bridge}
    near, ring, far = map(lab.vswitch.ofport, (CLIENT, PORT, SERVER))
    switch.ofctl("add-flow", f"in_port={near},actions=output:{ring}")
    switch.ofctl("add-flow", f"in_port={ring},actions=output:{far}")
    server = Wire(lab.server.namespace, END_DEVICE)
    with server.socket:
        send_large(lab, frame(DATA[:20_000], tcp=True), 34, Family.IPV4)
        assert server.drain() == []
    lab.vswitch.drop_cached_flows()
    assert "n_packets=0," not in switch.ofctl("dump-flows", f"in_port={near}")
    assert "n_packets=0," in switch.ofctl("dump-flows", f"in_port={ring}")
