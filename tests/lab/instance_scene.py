"""A chain with several instances of each function, and connections to hold through it."""

import re
import socket
import struct
import time
from dataclasses import replace
from itertools import count

from sfc_nfp.chain import Conntrack
from sfc_nfp.openflow import pipeline
from sfc_nfp.switch import instances
from sfc_nfp.switch.apply import apply

CLIENT, OTHER, SERVER, PUBLIC = "10.1.0.10", "10.1.0.11", "198.51.100.10", "192.0.2.1"
KEPT, RANDOM = 7000, 7001
"""Server ports, for which the NAT keeps a client's port or does not."""
FILES = {
    "chain.yaml": f"""
name: many
functions:
  - name: nat
    kind: iptables
    rules: nat.rules
    interfaces:
      ingress: {{name: lan, address: 10.1.0.1/24}}
      egress: {{name: wan, address: {PUBLIC}/24}}
    instances: [{{}}, {{}}, {{standby: true}}]
  - name: fw
    kind: iptables
    mode: bridged
    rules: fw.rules
    instances: [{{weight: 3}}, {{}}, {{standby: true}}]
  - name: ids
    kind: snort
    rules: ids.rules
    max_lag: 64
    instances: [{{}}, {{}}]
""",
    "nat.rules": f"""*nat
-A POSTROUTING -o wan -p udp --dport {RANDOM} -j SNAT --to-source {PUBLIC} --random
-A POSTROUTING -o wan -j SNAT --to-source {PUBLIC}
COMMIT
*filter
:INPUT DROP [0:0]
COMMIT
""",
    "fw.rules": f"""*filter
:FORWARD DROP [0:0]
-A FORWARD -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT
-A FORWARD -d {SERVER} -m conntrack --ctstate NEW -j ACCEPT
COMMIT
""",
    "ids.rules": 'alert tcp any any -> any any (msg:"x"; flow:to_server,established; '
    'content:"planted"; sid:1;)\n',
}
PATIENCE = 20
_ports = count(20_000, 2)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Scene:
    """Some of the lab's functions on the switch, and real sockets at both ends."""

    def __init__(self, lab, stack):
        self.lab, self.switch, self.stack = lab, lab.switch, stack
        self.servers = {}
        self.listener = self.open(lab.server, socket.SOCK_STREAM, ("", KEPT))
        self.listener.listen()

    def start(self, *functions, keep=None, size=None, host=None, **settings):
        self.chain = self.lab.variant(only=functions, **settings)
        if size:
            small = replace(self.chain.deployments[functions[0]], conntrack=Conntrack(size))
            self.chain = replace(self.chain, deployments={functions[0]: small})
        self.change = self.lab.apply(self.having(*keep) if keep else self.chain, host=host)

    def having(self, *indexes):
        """The chain of one function, with some of its instances."""
        [function], [whole] = self.chain.policy.functions, self.chain.deployments.values()
        part = replace(whole, instances=tuple(whole.instances[each] for each in indexes))
        policy = replace(self.chain.policy, functions=(replace(function, instances=len(indexes)),))
        return replace(self.chain, policy=policy, deployments={function.name: part})

    def update(self, chain):
        self.change = apply(self.switch, chain)
        self.switch.settle()

    def down(self, *names, down=True):
        instances.set_down(self.switch, "many", dict.fromkeys(names, down))
        self.switch.settle()

    def drain(self, name, drained=True):
        instances.set_drained(self.switch, "many", name.partition("-")[0], name, drained)
        self.switch.settle()

    def open(self, end, kind, address):
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        opened = self.stack.enter_context(end.namespace.socket(family, kind))
        opened.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        opened.settimeout(PATIENCE)
        opened.bind(address)
        return opened

    def client(self, source=CLIENT, port=None, to=KEPT, server=SERVER):
        if (server, to) not in self.servers:
            self.servers[server, to] = self.open(self.lab.server, socket.SOCK_DGRAM, (server, to))
        client = self.open(self.lab.client, socket.SOCK_DGRAM, (source, port or next(_ports)))
        client.connect((server, to))
        return client

    def udp(self, size=8, **ends):
        client = self.client(**ends)
        server = self.servers[client.getpeername()[:2]]
        client.send(bytes(size))
        return Talk(client, server, server.recvfrom(9000)[1])

    def tcp(self, source=CLIENT, port=None):
        client = self.open(self.lab.client, socket.SOCK_STREAM, (source, port or next(_ports)))
        client.connect((SERVER, KEPT))
        server = self.stack.enter_context(self.listener.accept()[0])
        server.settimeout(PATIENCE)
        self.stack.callback(abort, client, server)
        return Talk(client, server, server.getpeername())

    def ping(self, source=CLIENT, server=SERVER):
        six, client = ":" in source, self.lab.client.namespace
        family = socket.AF_INET6 if six else socket.AF_INET
        protocol = socket.IPPROTO_ICMPV6 if six else socket.IPPROTO_ICMP
        client.sysctl({"ipv4/ping_group_range": "0 0"})
        with client.socket(family, socket.SOCK_DGRAM, protocol) as pinger:
            pinger.settimeout(PATIENCE)
            pinger.bind((source, 0))
            for size in (8, 4000, 8):
                pinger.sendto(bytes([128 if six else 8]).ljust(size, b"\0"), (server, 0))
                assert len(pinger.recv(9000)) == size

    def mixed(self, each):
        return [opener() for opener in (self.udp, self.tcp) for _ in range(each)]

    def holders(self, function, talks):
        """For each instance, those of the connections that its kernel knows."""
        tables = (each.namespace.run("conntrack", "-L") for each in self.lab.instances[function])
        known = [set(map(int, re.findall(r"sport=(\d+).*sport=", table))) for table in tables]
        return [{talk for talk in talks if talk.port in ports} for ports in known]

    def counted(self, counter):
        self.switch.settle()
        flows = self.switch.ofctl("dump-flows", pipeline.ALL_COOKIES)
        found = re.findall(r"cookie=(\w+),.*? n_packets=(\d+)", flows)
        return sum(int(n) for cookie, n in found if int(cookie, 16) & 0xFFFFFFFF == counter)


class Talk:
    def __init__(self, client, server, seen_as):
        self.client, self.server, self.seen_as = client, server, seen_as
        self.port = client.getsockname()[1]
        self.text = repr(client.getsockname()).encode()

    def forth(self, size=0):
        self.client.send(self.text.ljust(size))
        assert self.server.recv(9000) == self.text.ljust(size)

    def back(self, size=0):
        self.server.sendto(self.text.ljust(size), self.seen_as)
        assert self.client.recv(9000) == self.text.ljust(size)


def converse(talks, size=0):
    """The server speaks first, which only the instance that knows the connection lets it."""
    for each in talks:
        each.back(size)
        each.forth(size)


def abort(*ends):
    """A FIN that cannot get through would be repeated into a later test."""
    for each in ends:
        if each.fileno() >= 0:
            each.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            each.close()


def silent(receiver):
    receiver.settimeout(0)
    try:
        return not receiver.recv(9000)
    except BlockingIOError:
        return True
    finally:
        receiver.settimeout(PATIENCE)
