"""The real nginx and OpenVPN as functions, serial and planned."""

import json
import socket
import ssl
from collections.abc import Callable
from pathlib import Path

import pytest

from sfc_nfp import chainfile
from sfc_nfp.chain import Chain
from sfc_nfp.cli.main import _dispatch as run
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.network import End
from sfc_nfp.lab.programs import OpenVpn
from sfc_nfp.switch.status import status

StartLab = Callable[..., Lab]
WriteChain = Callable[..., Chain]
IP_RECVTTL = 12


def opened(end: End, kind: int, bound: tuple[str, int] | None = None) -> socket.socket:
    opened = end.namespace.socket(socket.AF_INET, kind)
    opened.settimeout(5)
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if bound:
        opened.bind(bound)
    return opened


def echo(lab: Lab, to: tuple[str, int], at: tuple[str, int] | None = None) -> tuple[str, int]:
    """Sends a datagram there and back. Gives the source and the TTL with which it arrived."""
    with (
        opened(lab.server, socket.SOCK_DGRAM, at or to) as server,
        opened(lab.client, socket.SOCK_DGRAM) as client,
    ):
        server.setsockopt(socket.IPPROTO_IP, IP_RECVTTL, 1)
        client.sendto(b"there", to)
        data, ((_, _, ttl),), _, source = server.recvmsg(99, 99)
        server.sendto(data + b" and back", source)
        assert client.recvfrom(99) == (b"there and back", to)
        return source[0], ttl[0]


def fetch(lab: Lab, port: int) -> tuple[str, str, bytes]:
    """One request through the proxy: who asked which upstream, and in what words."""
    with opened(lab.server, socket.SOCK_STREAM, ("0.0.0.0", 8000)) as listener:
        listener.listen()
        client = opened(lab.client, socket.SOCK_STREAM)
        client.connect(("10.1.0.1", port))
        if port == 443:
            program = lab.functions["proxy"].program
            assert program
            context = ssl.create_default_context(cafile=program.folder / "lab.crt")
            client = context.wrap_socket(client, server_hostname="lab")
        with client:
            client.sendall(b"GET /page HTTP/1.0\r\n\r\n")
            upstream, (source, _) = listener.accept()
            with upstream:
                request, asked = upstream.recv(999), upstream.getsockname()[0]
                upstream.sendall(b"HTTP/1.0 200 OK\r\n\r\nfrom " + asked.encode())
            with client.makefile("rb") as reply:
                assert reply.read().endswith(b"\r\n\r\nfrom " + asked.encode())
            return source, asked, request


def forwarded(lab: Lab, function: str) -> int:
    """The packets that the function has forwarded, by its own kernel's count."""
    snmp = lab.functions[function].namespace.call(Path("/proc/thread-self/net/snmp").read_text)
    names, values = (line.split() for line in snmp.splitlines()[:2])
    return int(values[names.index("ForwDatagrams")])


def untouched(lab: Lab, function: str, to: tuple[str, int]) -> tuple[tuple[str, int], int]:
    """What arrives, and how many of 20 packets visit the function once neighbours are known."""
    arrived = echo(lab, to)
    lab.switch.settle()
    before = forwarded(lab, function)
    assert [echo(lab, to) for _ in range(10)] == [arrived] * 10
    return arrived, forwarded(lab, function) - before


def skipped(lab: Lab) -> int:
    return int(status(lab.switch)[0]["functions"][0]["packets"]["skipped"])


def test_nginx(start_lab: StartLab, examples: Path) -> None:
    chain = chainfile.load(examples / "web-proxy/chain.yaml")
    lab = start_lab(chain, client=["10.1.0.10"], server=["10.2.0.10"])
    results, visits = [], []
    for variant in (lab.serial(), lab.variant(authoritative=()), lab.chain):
        lab.apply(variant)
        pages = [fetch(lab, port) for port in (80, 443)]
        relayed = echo(lab, ("10.1.0.1", 5353), ("10.2.0.5", 53))
        arrived, count = untouched(lab, "proxy", ("10.2.0.10", 7000))
        results.append((pages, relayed, arrived))
        visits.append(count)
    assert results[0] == results[1] == results[2]
    pages, relayed, arrived = results[0]
    assert [page[:2] for page in pages] == [("10.2.0.1", "10.2.0.5"), ("10.2.0.1", "10.2.0.6")]
    assert all(b"X-Forwarded-For: 10.1.0.10\r\n" in page[2] for page in pages)
    assert (relayed, arrived) == (("10.2.0.1", 64), ("10.1.0.10", 63))
    assert visits == [20, 20, 0]
    assert skipped(lab) >= 20


def test_a_sites_file_runs_confined(
    start_lab: StartLab, write_chain: WriteChain, tmp_path: Path
) -> None:
    """A site's file alone, with a host name. It can neither read nor write the host's files."""
    (tmp_path / "secret").write_text("not for the lab")
    site = f"""
        server {{
            listen 10.1.0.1:80;
            access_log {tmp_path}/access.log;
            location / {{ proxy_pass http://app.example:8000; }}
            location /files/ {{ alias {tmp_path}/; dav_methods PUT; }}
        }}
    """
    text = """
        name: site
        classifier: tcp,nw_dst=10.1.0.1,tp_dst=80
        functions: [{name: proxy, kind: nginx, rules: site.conf}]
    """
    chain = write_chain(text, {"site.conf": site})
    lab = start_lab(chain, client=["10.1.0.10"], server=["10.2.0.10"])
    lab.apply()
    assert fetch(lab, 80)[1] == "10.2.0.10"
    files = set(tmp_path.iterdir())
    for request in (b"GET /files/secret", b"PUT /files/new"):
        with opened(lab.client, socket.SOCK_STREAM) as client:
            client.connect(("10.1.0.1", 80))
            client.sendall(request + b" HTTP/1.0\r\nContent-Length: 0\r\n\r\n")
            assert client.recv(12)[9:] in (b"404", b"409", b"500")
    assert set(tmp_path.iterdir()) == files


@pytest.mark.parametrize("name", ["web-proxy", "remote-access"])
def test_verify_agrees(name: str, examples: Path, capsys: pytest.CaptureFixture[str]) -> None:
    assert run(["verify", str(examples / name / "chain.yaml"), "--format", "json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["moves"]["skip"] > 0


def test_openvpn(start_lab: StartLab, examples: Path) -> None:
    chain = chainfile.load(examples / "remote-access/chain.yaml")
    lab = start_lab(chain, client=["10.1.0.10"], server=["10.2.1.10"])
    lab.server.namespace.ip(["address add 10.2.2.10 dev lo"])
    vpn = lab.functions["vpn"].program
    assert isinstance(vpn, OpenVpn)
    lab.apply(lab.serial())
    vpn.connect(lab.client)
    results = []
    for variant in (lab.serial(), lab.chain):
        lab.apply(variant)
        tunnelled = echo(lab, ("10.2.1.10", 7000))
        results.append((tunnelled, *untouched(lab, "vpn", ("10.2.2.10", 7000))))
    arrivals = (("10.8.0.2", 63), ("10.1.0.10", 63))
    assert results == [(*arrivals, 20), (*arrivals, 0)]
    assert skipped(lab) >= 20


@pytest.mark.parametrize(
    ("options", "far"),
    [
        ("client\nnobind\nremote vpn.example 443 tcp", "10.8.0.1"),
        ("remote 192.0.2.7\nifconfig 10.9.0.2 10.9.0.1\nsecret static.key", "10.9.0.1"),
    ],
)
def test_openvpn_dials_out_and_runs_no_script(
    options: str, far: str, start_lab: StartLab, write_chain: WriteChain, tmp_path: Path
) -> None:
    script = f'script-security 2\nup "/usr/bin/touch {tmp_path}/ran"\nlog {tmp_path}/ran'
    text = "{name: c, functions: [{name: vpn, kind: openvpn, rules: vpn.conf}]}"
    chain = write_chain(text, {"vpn.conf": f"dev tun\n{options}\n{script}\n"})
    lab = start_lab(chain, client=["10.1.0.10"])
    lab.apply()
    vpn = lab.functions["vpn"].program
    assert isinstance(vpn, OpenVpn)
    vpn.connect(lab.server)
    with (
        opened(lab.server, socket.SOCK_DGRAM, (far, 7000)) as server,
        vpn.namespace.socket(socket.AF_INET, socket.SOCK_DGRAM) as near,
    ):
        server.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"tun0")
        near.sendto(b"wrapped", (far, 7000))
        assert server.recv(99) == b"wrapped"
    assert not (tmp_path / "ran").exists()
