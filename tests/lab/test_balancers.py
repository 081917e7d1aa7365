"""Real curl and nginx through both balancers, between two routers with narrow links."""

import http.client
import random
import socket
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import pytest
import yaml

from nfp_analyzer.errors import InputError
from nfp_analyzer.plan import Host
from sfc_nfp import chainfile
from sfc_nfp.lab import web
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.verify.report import verify
from sfc_nfp.switch.apply import apply, delete
from sfc_nfp.switch.status import status

V4, V6 = "192.0.2.80", "2001:db8:80::80"
CLIENTS = {V4: "10.1.0.10", V6: "fd00:1::10"}
SERVERS = {V4: ("10.2.0.5", "10.2.0.6", "10.2.0.7"), V6: ("fd00:2::5", "fd00:2::6", "fd00:2::7")}
A, B, C = zip(*SERVERS.values(), strict=True)
BLOB = random.Random(1).randbytes(300_000)
EITHER = pytest.mark.parametrize("address", [V4, V6])
PATIENCE = 60


def servers(*hosts, **keys):
    return [{"address": address, **keys} for both in hosts for address in both]


def l4(port=81, **params):
    params = {"address": [V4, V6], "port": port, "servers": servers(A, B, port=8081), **params}
    return {"name": f"l4-{port}", "kind": "l4-balancer", "params": params}


def l7(name="l7", **params):
    params = {"address": [V4, V6], "servers": servers(A, port=8080), **params}
    return {"name": name, "kind": "l7-balancer", "params": params}


ROUTES = [
    {"host": "*.example.com", "servers": servers(B, port=8080)},
    {"path": "/api/", "servers": servers(C)},
]
OUTER = {"name": "outer", "kind": "firewall", "interfaces": {"ingress": {"mtu": 1300}}}
INNER = {"name": "inner", "kind": "firewall", "interfaces": {"egress": {"mtu": 1400}}}
FILTER = {"name": "filter", "kind": "conntrack"}


class Site:
    def __init__(self, lab, folder):
        self.lab, self.folder = lab, folder

    def chain(self, *functions, **keys):
        ports = {"ingress": "client", "egress": "server"}
        document = {"name": "site", "ports": ports, "functions": [*functions], **keys}
        (self.folder / "chain.yaml").write_text(yaml.dump(document))
        return chainfile.load(self.folder / "chain.yaml")

    def start(self, *functions, **keys):
        self.lab.apply(self.chain(*functions, **keys))

    def update(self, *functions, **keys):
        apply(self.lab.switch, self.chain(*functions, **keys))

    def curl(self, address, *paths, port=80, options=()):
        host = f"[{address}]" if address == V6 else address
        urls = (f"http://{host}:{port}{each}" for each in paths)
        quiet = "--disable", "--noproxy", "*", "--silent", "--show-error", "--fail"
        return self.lab.client.namespace.run("curl", *quiet, *options, *urls, timeout=PATIENCE)

    def asked(self, address, *paths, **keys):
        return [line.split()[0] for line in self.curl(address, *paths, **keys).splitlines()]

    def upload(self, address, port):
        stored = self.folder / "web/files/up"
        self.curl(address, "/files/up", port=port, options=("-T", self.folder / "web/files/blob"))
        assert stored.read_bytes() == BLOB
        stored.unlink()

    def download(self, address, port):
        self.curl(address, "/files/blob", port=port, options=("--output", self.folder / "down"))
        assert (self.folder / "down").read_bytes() == BLOB

    def round_trip(self, address, port):
        self.upload(address, port)
        self.download(address, port)

    def open(self, end, address, kind=socket.SOCK_STREAM):
        opened = end.namespace.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind)
        opened.settimeout(PATIENCE)
        return opened

    def dial(self, address, port, kind=socket.SOCK_STREAM):
        opened = self.open(self.lab.client, address, kind)
        opened.connect((address, port))
        return opened

    def function(self, name, chain="site"):
        return next(f for f in status(self.lab.switch, chain)[0]["functions"] if f["name"] == name)


def ask(connection):
    connection.sendall(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
    return connection.recv(999).split(b"\r\n\r\n")[1].split()[0].decode()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("balancers")
    whole = Site(None, folder).chain(OUTER, FILTER, l7(routes=ROUTES), l4(), INNER)
    with Lab(whole, client=CLIENTS.values(), server=["10.2.0.10", "fd00:2::10"]) as lab:
        web.serve(lab.server.namespace, folder / "web", (80, 8080, 8081))
        (folder / "web/files/blob").write_bytes(BLOB)
        yield Site(lab, folder)
        lab.check()


@EITHER
def test_the_request_picks_the_server(site, address):
    site.start(l7(routes=ROUTES))
    a, b, c = SERVERS[address]
    assert site.curl(address, "/").split() == [a, "8080", CLIENTS[address]]
    assert site.asked(address, "/api/", options=("--header", "Host: WWW.example.com")) == [b]
    paths = "/api/x", "/", "/", "/api/y"
    replies = site.curl(address, *paths, options=("--write-out", "%{num_connects}\n")).split()
    assert (replies[::4], replies[3::4]) == ([c, a, a, c], ["1", "0", "0", "0"])
    with site.dial(address, 80) as slow:
        slow.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for part in (b"GET /a", b"pi/ HTTP/1.1\r\nHost: a\r\nCookie: " + b"x" * 5000, b"\r\n"):
            slow.sendall(part)
        slow.sendall(b"Connection: close\r\n\r\n")
        assert slow.makefile("rb").read().endswith(f"{c} 80 {CLIENTS[address]}\n".encode())
    site.update(l7(routes=ROUTES, keep_alive=True))
    assert site.asked(address, "/api/x", "/") == [c, c]


@contextmanager
def lossy(end, without):
    """It loses one in 40 of the segments that it gets, starting with the first."""
    rule = "INPUT -p tcp -m statistic --mode nth --every 40 --packet 0 -j DROP"
    end.namespace.run("iptables", "-A", *rule.split())
    end.namespace.sysctl({f"ipv4/tcp_{each}": 0 for each in without})
    yield
    end.namespace.sysctl({f"ipv4/tcp_{each}": 1 for each in without})
    end.namespace.run("iptables", "-D", *rule.split())


@pytest.mark.parametrize(
    ("client", "server"),
    [((), ()), ((), ("timestamps", "window_scaling")), (("timestamps", "window_scaling"), ())],
)
def test_the_splice_survives_loss_whatever_the_ends_offer(site, client, server):
    site.start(l7())
    with lossy(site.lab.client, client), lossy(site.lab.server, server):
        site.round_trip(V4, 80)
    assert (site.function("l7")["counters"]["cut"] > 0) == bool(server)


@pytest.mark.parametrize("without", [(), ("timestamps", "window_scaling")])
def test_one_connection_moves_between_servers_despite_loss(site, without):
    site.start(l7(routes=ROUTES))
    talk = http.client.HTTPConnection(V4)

    def fetch(path, host="a", method="GET", body=None, **fields):
        talk.request(method, path, body, {"Host": host, **fields})
        reply = talk.getresponse()
        return reply.chunked, reply.read()

    with lossy(site.lab.client, ()), lossy(site.lab.server, without), site.dial(V4, 80) as only:
        talk.sock = only
        for host, server in (("a", A), ("b.example.com", B), ("a", A)):
            assert fetch("/files/blob", host) == (False, BLOB)
            assert fetch("/chunked/blob", host) == (True, BLOB)
            assert fetch("/", host, Cookie="x" * 3000)[1].split()[0].decode() == server[0]
        assert talk.sock is only
        fetch("/files/last", method="PUT", body=BLOB)
    stored = site.folder / "web/files/last"
    assert stored.read_bytes() == BLOB
    stored.unlink()


def test_a_pipelined_request_waits_its_turn(site):
    site.start(l7(routes=ROUTES))
    with site.dial(V4, 80) as eager, eager.makefile("rb") as replies:
        eager.sendall(b"GET /files/blob HTTP/1.1\r\nHost: a\r\n\r\n")
        assert b"200" in replies.readline()
        eager.sendall(b"GET /api/ HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
        rest = replies.read()
    assert BLOB + b"HTTP/1.1 200" in rest and rest.endswith(f"{C[0]} 80 {CLIENTS[V4]}\n".encode())


def test_a_kept_connection_leaves_a_server_that_is_drained(site):
    site.start(l7())
    with site.dial(V4, 80) as kept:
        assert [ask(kept), ask(kept)] == [A[0]] * 2
        site.update(l7(servers=servers(A, port=8080, weight=0) + servers(C)))
        assert ask(kept) == C[0]


@pytest.mark.parametrize(
    ("address", "classifier"), [(V4, f"tcp,nw_dst={V4}"), (V6, f"tcp6,ipv6_dst={V6}")]
)
def test_a_server_with_connections_stays_while_the_classifier_needs_it(site, address, classifier):
    a, _, c = SERVERS[address]
    site.start(l7(), classifier=classifier)
    with site.dial(address, 80) as kept:
        assert ask(kept) == a
        with pytest.raises(InputError, match=f"connections to {a} port 8080"):
            site.update(l7(servers=servers(C)), classifier=classifier)
        site.update(l7(servers=servers(A, port=8080, weight=0) + servers(C)), classifier=classifier)
        assert ask(kept) == c
        site.update(l7(servers=servers(C)), classifier=classifier)
        assert ask(kept) == c


def test_a_server_that_refuses_is_passed_over(site):
    dead = servers(B, port=1)
    site.start(l7(servers=dead + servers(A), routes=[{"path": "/dead", "servers": dead}]))
    assert site.asked(V4, "/", "/", "/") == [A[0]] * 3
    assert site.curl(V4, "/dead", options=("--no-fail", "--write-out", "%{http_code}")) == "503"


@EITHER
@pytest.mark.parametrize("port", [80, 81])
def test_among_other_functions_and_on_a_narrow_path(site, address, port):
    """Each router's "too big" must reach the right end, or the transfer stalls."""
    site.lab.apply()
    client, server = site.lab.client.namespace, site.lab.server.namespace
    for transfer, sender, receiver, mtu in (
        (site.upload, client, address, 1400),
        (site.download, server, CLIENTS[address], 1300),
    ):
        transfer(address, port)
        assert f"mtu {mtu}" in sender.run("ip", "route", "get", receiver)
        sender.ip(["route flush cache"], 6 if address == V6 else 4)


@EITHER
def test_connections_stay_when_the_servers_change(site, address):
    a, _, c = SERVERS[address]
    site.start(l7(keep_alive=True), l4(servers=servers(A, port=8081)))
    with site.dial(address, 80) as spliced, site.dial(address, 81) as translated:
        assert (ask(spliced), ask(translated)) == (a, a)
        site.update(l7(keep_alive=True, servers=servers(C)), l4(servers=servers(C, port=8081)))
        assert [site.asked(address, "/", port=port) for port in (80, 81)] == [[c], [c]]
        assert (ask(spliced), ask(translated)) == (a, a)


def test_weights_and_macs(site):
    mac = site.lab.server.interface.mac
    weighted = [each for host, w in ((A, 3), (B, 1), (C, 0)) for each in servers(host, weight=w)]
    site.start(l4(servers=[{**each, "port": 8081, "mac": mac} for each in weighted]))
    client = site.lab.client
    client.route_through(replace(client.gateway, mac="02:00:00:00:00:99"))
    shares = Counter()
    for port in range(20_000, 20_200):
        with site.open(client, V4) as connection:
            connection.bind(("", port))
            connection.connect((V4, 81))
            shares[ask(connection)] += 1
    client.route_through(site.lab.server.interface)
    assert shares.keys() == {A[0], B[0]} and 130 <= shares[A[0]] <= 170


@EITHER
def test_datagrams_in_fragments_and_their_errors(site, address):
    a = SERVERS[address][0]
    classifier = ["udp,nw_dst=192.0.2.80,tp_dst=53", f"udp6,ipv6_dst={V6},tp_dst=53"]
    site.start(l4(53, protocol="udp", servers=servers(A, port=5353)), classifier=classifier)
    with site.dial(address, 53, socket.SOCK_DGRAM) as client:
        with site.open(site.lab.server, a, socket.SOCK_DGRAM) as server:
            server.bind((a, 5353))
            for size in (4000, 10, 3000):
                client.send(BLOB[:size])
                data, source = server.recvfrom(9999)
                server.sendto(data[::-1], source)
                assert client.recv(9999) == BLOB[:size][::-1]
        client.send(b"anyone?")
        with pytest.raises(ConnectionRefusedError):
            client.recv(99)


def test_servers_are_hidden_and_fragments_need_the_plugin(site):
    site.lab.apply(site.chain(l4(53, protocol="udp", servers=servers(A))), host=Host(plugin=False))
    with ExitStack() as stack:
        server = stack.enter_context(site.open(site.lab.server, V4, socket.SOCK_DGRAM))
        server.bind((A[0], 53))
        client = stack.enter_context(site.open(site.lab.client, V4, socket.SOCK_DGRAM))
        client.sendto(b"directly", (A[0], 53))
        client.sendto(bytes(2000), (V4, 53))
        client.sendto(b"balanced", (V4, 53))
        assert server.recv(9999) == b"balanced"
    site.lab.switch.settle()
    packets = site.function("l4-53")["packets"]
    assert (packets["denied"], packets["fragments_dropped"]) == (1, 2)


@EITHER
def test_replies_go_direct(site, address):
    """The front chain is not symmetric, so no reply meets its balancer."""
    switch, secret = site.lab.switch, "correct horse battery"
    for one, other in (("near", "far"), ("far", "near")):
        patch = "type=patch", f"options:peer={other}"
        switch.vsctl("--may-exist", "add-port", switch.bridge, one, "--", "set", "Int", one, *patch)
    site.start(l7(secret=secret), ports={"ingress": "far", "egress": "server"})
    front = l7(secret=secret, direct=True, servers=servers(A, mac=site.lab.server.interface.mac))
    ports = {"ingress": "client", "egress": "near"}
    apply(switch, site.chain(front, name="front", ports=ports, symmetric=False))
    try:
        site.round_trip(address, 80)
        cookie = "--header", "Cookie: " + "x" * 4000
        assert site.asked(address, "/", options=cookie) == [SERVERS[address][0]]
        counters = [site.function("l7", chain)["counters"] for chain in ("front", "site")]
        assert [(bool(each["greeted"]), each["opened"]) for each in counters] == [(1, 3), (0, 3)]
    finally:
        delete(switch, "front")


def test_verify_finds_no_difference(site):
    report = verify(site.lab, site.lab.variant(only=["filter", "l7", "l4-81"]))
    assert report.serial.run.delivered and not report.differences
