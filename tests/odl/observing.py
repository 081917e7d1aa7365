"""What the tests look at: the switch's program, a datagram, a status and a TLS port."""

import socket
import ssl
import time

from sfc_nfp.lab.odl.managed import PATIENCE
from sfc_nfp.openflow import pipeline

BRIDGED = ("fw", "marker", "ids", "ips")


def variant(lab, *functions, **settings):
    chain = lab.variant(only=functions or None, **settings)
    lab._route(chain.policy.functions)
    return chain


def program(switch):
    flows = switch.ofctl("dump-flows", "--no-stats", pipeline.written_cookies(None))
    return sorted(flows.splitlines()), sorted(switch.ofctl("dump-groups").splitlines()[1:])


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def passes(lab, port=5010, seconds=0.5):
    with (
        lab.server.namespace.socket(kind=socket.SOCK_DGRAM) as server,
        lab.client.namespace.socket(kind=socket.SOCK_DGRAM) as client,
    ):
        server.bind(("", port))
        server.settimeout(seconds)
        client.sendto(b"hello", (str(lab.target()), port))
        try:
            return server.recv(64) == b"hello"
        except TimeoutError:
            return False


def state(name):
    return lambda status: status.get("state") == name


def greeting(odl, place, *key):
    """The first byte that a TLS client gets there, with that certificate and key or with none."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if key:
        context.load_cert_chain(*key)
    with odl.karaf.namespace.socket() as plain:
        plain.settimeout(PATIENCE)
        plain.connect(place)
        with context.wrap_socket(plain) as secured:
            try:
                return secured.recv(1)
            except ssl.SSLError, ConnectionError:
                return b""
