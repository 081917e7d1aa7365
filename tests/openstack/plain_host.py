"""One compute host with no Neutron, no DPDK and no plug-in, on which a test plays every port.

It is Debian's plain ovs-vswitchd. Its bridges have the kernel's datapath type, for which its
userspace stand-in is registered, and br-int forwards as with the `noop` firewall driver.
"""

import socket
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import count

import dpkt
from oslo_config import cfg

from sfc_nfp import settings
from sfc_nfp.lab.namespace import Namespace
from sfc_nfp.lab.openstack.cloud import eventually
from sfc_nfp.neutron.agent.analyses import Analyses
from sfc_nfp.neutron.agent.chains import Chains
from sfc_nfp.neutron.agent.integration import Integration
from sfc_nfp.neutron.agent.meters import Rates
from sfc_nfp.neutron.agent.programs import Direct
from sfc_nfp.neutron.description import Classifier, Group, Network, Pair, Port, PortChain, Profile
from sfc_nfp.supervisor.supervisor import Supervisor
from sfc_nfp.switch.client import Switch
from sfc_nfp.switch.sockets import listens

HOST, PATIENCE = "host", 60
BROADCAST = "ff:ff:ff:ff:ff:ff"
WALL = """\
*filter
:FORWARD DROP [0:0]
-A FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT
-A FORWARD -p udp --dport 53 -j ACCEPT
COMMIT
"""
RULED = Profile("iptables", True, {"mode": "bridged", "rules": ["r"]}, "wall", {"r": WALL})
_PCAP_HEADER, _RECORD_HEADER = 24, 16
_numbers = count(1)


def address(port):
    return port.addresses[0].partition("/")[0]


def ethernet(source, destination, rest):
    return bytes.fromhex((destination + source).replace(":", "")) + rest


def datagram(source, destination, to=53, sport=4000):
    """From the Ethernet type on."""
    udp = dpkt.udp.UDP(sport=sport, dport=to, ulen=48, data=b"marked".ljust(40))
    ends = {"src": socket.inet_aton(source), "dst": socket.inet_aton(destination)}
    return b"\x08\x00" + bytes(dpkt.ip.IP(p=socket.IPPROTO_UDP, data=udp, **ends))


def between(source, destination, **ports):
    rest = datagram(address(source), address(destination), **ports)
    return ethernet(source.mac, destination.mac, rest)


def chain(source, groups, match="udp,tp_dst=53", destination=None, project="project"):
    number = next(_numbers)
    identity, classifier = f"{number:08}-chain", Classifier(match, (match,), source, destination)
    symmetric = destination is not None
    return PortChain(
        identity, f"pc-{number}", project, number, (classifier,), (*groups,), symmetric
    )


class PlainHost:
    def __init__(self, folder, exits):
        self.folder, self._exits = folder, exits
        self.switch = Switch(folder, "br-nfp")
        self.br_int = Switch(folder, "br-int", protocol="OpenFlow13")
        conf = cfg.ConfigOpts()
        for group, options in settings.list_opts():
            conf.register_opts(options, group)
        self.settings = replace(settings.read(conf), state_path=folder / "state")
        self.supervisor = exits.enter_context(Supervisor(self.switch, self.settings))
        self._read = {}
        self.start_agent()

    def start_agent(self, programs=None, quiet=0):
        state = self.settings.state_path
        self.integration = Integration(self.br_int, HOST, state, Rates(0, 20))
        self.analyses = Analyses(HOST, self.settings.host(), lambda: None)
        programs = programs or Direct(self.supervisor, lambda: None)
        self.chains = Chains(HOST, self.switch, self.analyses, self.integration, programs, quiet)

    def plug(self, vlan=1, **fields):
        number = next(_numbers)
        made = Port(
            f"port{number:09}",
            f"fa:16:3e:00:00:{number:02x}",
            Network("net"),
            (f"10.1.0.{number}/24",),
            HOST,
        )
        name = made.id
        self.br_int.vsctl(
            *("add-port", "br-int", name, f"tag={vlan}", "--", "set", "Interface", name),
            *(f"external_ids:iface-id={name}", f"options:tx_pcap={self.folder / name}.pcap"),
        )
        self._read[made := replace(made, **fields)] = _PCAP_HEADER
        return made

    def group(self, **fields):
        ingress, egress = (self.plug(port_security=False) for _ in range(2))
        return Group(
            ingress.id, f"ppg-{ingress.id}", (Pair(ingress.id, ingress, egress),), **fields
        )

    def run(self, *chains, until=None):
        """Returns the reports of those chains, or of the ones in `until`."""
        wanted = chains if until is None else until

        def reported():
            self.chains.sync({each.id: each for each in chains})
            states = self.chains.states()
            return all(e.id in states and states[e.id].revision == e.revision for e in wanted)

        eventually(reported, "the chains to run", PATIENCE)
        return [self.chains.states()[each.id] for each in wanted]

    def send(self, port, frame):
        """The marked frames that come out, by port."""
        self.br_int.ofctl(
            "packet-out", f"in_port={self.number(port)} packet={frame.hex()} actions=table"
        )
        return {each: found for each in self._read for found in self._new_frames(each)}

    def number(self, port):
        return int(self.br_int.vsctl("get", "Interface", port.id, "ofport"))

    def _new_frames(self, port):
        data = (self.folder / f"{port.id}.pcap").read_bytes()
        while (at := self._read[port]) < len(data):
            length = int.from_bytes(data[at + 8 : at + 12], "little")
            self._read[port] = end = at + _RECORD_HEADER + length
            if b"marked" in (frame := data[end - length : end]):
                yield frame

    def clear(self):
        self.run()
        self.br_int.vsctl(*(word for each in self._read for word in ("--", "del-port", each.id)))
        self._read.clear()

    def log(self):
        return (self.folder / "ovs-vswitchd.log").read_text()


@contextmanager
def plain_host(folder):
    with Namespace("switch") as namespace, ExitStack() as exits:
        environment = dict.fromkeys(("OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR"), str(folder))

        def spawn(program, *arguments):
            log = folder / f"{program.rpartition('/')[2]}.log"
            quiet = ("-vsyslog:off", "-vconsole:info")
            return namespace.spawn(program, *arguments, *quiet, log=log, env=environment)

        namespace.run("ovsdb-tool", "create", folder / "conf.db", env=environment)
        server = spawn("ovsdb-server", folder / "conf.db", f"--remote=punix:{folder}/db.sock")
        server.wait_until(lambda: listens(folder / "db.sock"))
        program = "/usr/lib/openvswitch-switch/ovs-vswitchd"
        spawn(program, "--enable-dummy=override", "--pidfile", f"unix:{folder}/db.sock")
        br_int = Switch(folder, "br-int")
        for name in ("br-int", "br-nfp"):
            br_int.vsctl(
                *("add-br", name, "--", "set", "Bridge", name),
                *("datapath_type=system", "fail_mode=secure"),
            )
        br_int.bundle(
            [
                "flow add priority=0,actions=goto_table:60",
                "flow add table=60,priority=1,actions=normal",
            ]
        )
        yield PlainHost(folder, exits)
