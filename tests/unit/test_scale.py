"""When the supervisor scales, and how it asks for an instance."""

import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from nfp_analyzer.errors import InputError, Origin
from sfc_nfp import chainfile
from sfc_nfp.chain import Scale
from sfc_nfp.lab.odl import certificates
from sfc_nfp.odl.server import Options
from sfc_nfp.remote import keys
from sfc_nfp.sizing.demand import Station
from sfc_nfp.supervisor.gauge import Gauge
from sfc_nfp.supervisor.launchers import Request, launcher, ports_in
from sfc_nfp.switch.launched import Launched


def counts(*rates: int) -> list[int]:
    """After each second's reading, when an instance is good for 100 packets a second."""
    scale = Scale(Origin(""), most=4, every=1, calm=2)
    gauge, packets, found = Gauge(), 0, [1]
    gauge.count(0, 0, "")
    for now, rate in enumerate(rates, 1):
        assert gauge.count(now, packets := packets + rate, "")
        found.append(gauge.wanted(now, Station("fw", 200), scale, found[-1]))
    return found[1:]


def test_one_burst_adds_nothing_and_a_rise_adds_all_at_once():
    assert counts(50, 900, 50, 250, 250, 9000, 9000) == [1, 1, 1, 1, 3, 3, 4]


def test_an_instance_goes_only_after_a_calm_and_with_room_to_spare():
    assert counts(150, 150, 90, 90, 90, 90) == [1, 2, 2, 2, 2, 2]
    assert counts(150, 150, 0, 0, 90, 0, 0, 0) == [1, 2, 2, 2, 2, 2, 2, 1]


def test_counters_of_another_program_give_no_rate():
    gauge = Gauge()
    readings = [(0, 50, "a"), (1, 90, "b"), (2, 10, "b"), (4, 30, "b")]
    assert [gauge.count(*each) for each in readings] == [False, False, False, True]
    assert gauge.rate == 10


def test_a_command_gets_words_and_no_shell(tmp_path):
    send = launcher(Scale(Origin(str(tmp_path / "chain.yaml")), 2, ("echo", "$HOME;")))
    request = Request("start", "br-nfp", "edge", Launched("fw", "edge-fw-1", ("i", "o")))
    assert send(request, threading.Event()) == b"$HOME; start edge-fw-1 edge fw br-nfp i o\n"


@contextmanager
def webhook(status, tls=None):
    """Gives a function that calls it, and the requests that it has had."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            heard.append((self.path, json.loads(body)["name"]))
            self.send_response_only(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}/secret?k=secret"
        send = launcher(Scale(Origin(""), 2, url=url))
        request = Request("start", "br-nfp", "edge", Launched("fw", "edge-fw-1", ("i", "o")))
        try:
            yield lambda: send(request, threading.Event()), heard
        finally:
            server.shutdown()


def test_a_webhook_follows_no_redirect_and_keeps_its_path_out_of_errors():
    with webhook(307) as (call, heard), pytest.raises(InputError, match="status 307") as error:
        call()
    assert heard == [("/secret?k=secret", "edge-fw-1")] and "secret" not in str(error.value)


def test_a_webhook_needs_a_certificate_that_the_host_trusts(tmp_path, monkeypatch):
    made = certificates.secure(Options(tmp_path), tmp_path / "keys")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(made.certificate, made.key)
    with webhook(200, tls) as (call, heard):
        with pytest.raises(InputError, match="certificate verify failed"):
            call()
        assert not heard
        monkeypatch.setenv("SSL_CERT_FILE", certificates.authority(made))
        assert call() == b"" and heard


@pytest.mark.parametrize(
    "url", ["https://me:secret@h/", "http://[h/secret", "http://h:99999/secret"]
)
def test_a_bad_url_is_refused_and_not_repeated(tmp_path, url):
    function = f"{{name: f, service_rate: 9, scale: {{max: 2, url: '{url}'}}}}"
    (path := tmp_path / "chain.yaml").write_text(f"name: c\nfunctions: [{function}]\n")
    with pytest.raises(InputError, match=r"chain.yaml:2: url: expected an http") as error:
        chainfile.load(path)
    assert "secret" not in error.value.cause


def test_a_launcher_may_name_the_ports():
    proposed = ("i", "o")
    assert ports_in(b'{"ports": {"egress": "y", "ingress": "x"}}', proposed) == ("x", "y")
    for silent in (b"", b"done\n", b"[1]", b'{"id": 1}', b"\xff"):
        assert ports_in(silent, proposed) == proposed
    for ports in ("7", '{"ingress": "x"}', '{"ingress": "x", "egress": "x"}', '{"ingress": "a,b"}'):
        with pytest.raises(InputError, match="must name a port"):
            ports_in(b'{"ports": %s}' % ports.encode(), proposed)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("scale: {max: 2, command: x}", "needs a `service_rate`"),
        ("service_rate: 9, scale: {max: 2}", "either a `command` or a `url`"),
        ("service_rate: 9, scale: {max: 17, command: x}", "from 1 to 16"),
        ("service_rate: 9, scale: {max: 2, url: 'ftp://example.org'}", "an http or https URL"),
        ("service_rate: 9, kind: nat, scale: {max: 2, command: x}", "could keep the MAC"),
    ],
)
def test_a_bad_scale_is_refused(tmp_path: Path, entry: str, message: str):
    (path := tmp_path / "chain.yaml").write_text(f"name: c\nfunctions:\n  - {{name: f, {entry}}}\n")
    with pytest.raises(InputError, match=f"chain.yaml:3: .*{message}"):
        chainfile.load(path)


def test_a_function_that_chooses_outputs_is_scaled_unless_it_is_routed(tmp_path: Path):
    def load(mode):
        (path := tmp_path / "chain.yaml").write_text(
            "name: c\nfunctions:\n"
            f"  - {{name: f, mode: {mode}, readdressed: {str(mode == 'routed').lower()},\n"
            "     outputs: [a, b], service_rate: 9, scale: {max: 2, command: x}}\n"
            "edges: [{from: ingress, to: f}, {from: f/a, to: egress}, {from: f/b, to: drop}]\n"
        )
        return chainfile.load(path)

    assert load("bridged").deployments["f"].scale.most == 2
    with pytest.raises(InputError, match=r"chain.yaml:4: f runs as one instance"):
        load("routed")
    named = b'{"ports": {"egress/b": "z", "egress": "y", "ingress": "x"}}'
    assert ports_in(named, ("i", "o", "1"), ("egress/b",)) == ("x", "y", "z")


def test_no_api_accepts_a_launcher():
    with pytest.raises(InputError, match="never accepted"):
        keys.check_settings({"scale": {"max": 2, "command": "x"}}, {})
