"""What `plan` and `trace` make of `conntrack` and the two balancers."""

from ipaddress import ip_address

import pytest

from nfp_analyzer.claims import claims
from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.fields import Field
from nfp_analyzer.match import fits
from nfp_analyzer.match_syntax import parse_packet
from nfp_analyzer.trace import trace
from sfc_nfp import chainfile

L4 = "l4-balancer", "address: 192.0.2.1, port: 53, protocol: udp"
L7 = "l7-balancer", "address: 192.0.2.1"
SECRET = "secret: sixteen characters"


@pytest.fixture
def load(tmp_path):
    def load(*functions, head=""):
        lines = (
            f"  - {{name: f{at}, kind: {kind}, params: {{{', '.join(params)}}}}}\n"
            for at, (kind, *params) in enumerate(functions)
        )
        path = tmp_path / "chain.yaml"
        path.write_text(f"name: c\n{head}\nfunctions:\n{''.join(lines)}")
        return chainfile.load(path).policy

    return load


def packet(text):
    return parse_packet(text, Origin("test"))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        ((*L4, "servers: []"), "needs an IPv4 server"),
        ((*L4, "servers: ['10.0.0.1:53']"), "with no port"),
        ((*L4, "servers: 224.0.0.1"), "a unicast address"),
        ((*L4, "servers: 192.0.2.1"), "own address"),
        ((*L4, "servers: 'fd00::1'"), "have an IPv6 address"),
        ((*L4, "servers: [10.0.0.1, {address: 10.0.0.1, port: 53}]"), "already on line 4"),
        (
            (*L4, "servers: [10.0.0.1, {address: 10.0.0.2, mac: '02:00:00:00:00:01'}]"),
            "needs a `mac`",
        ),
        ((*L4, f"servers: {[f'10.0.0.{n}' for n in range(65)]}"), "room for 64"),
        (("l7-balancer", "address: [192.0.2.1, 192.0.2.2]", "servers: 10.0.0.1"), "one of each"),
        (L7, "`servers`, `routes` or both"),
        ((*L7, "routes: {servers: 10.0.0.1}"), "a route needs"),
        ((*L7, "routes: {path: api, servers: 10.0.0.1}"), "start of a path"),
        ((*L7, "routes: {path: '/a?b', servers: 10.0.0.1}"), "start of a path"),
        ((*L7, "routes: {host: 'a.example:80', servers: 10.0.0.1}"), "a name such as"),
        ((*L7, "servers: 10.0.0.1", "secret: short"), "at least 16"),
        ((*L7, "servers: 10.0.0.1", "direct: true"), "needs the `secret`"),
        ((*L7, "servers: 10.0.0.1", "direct: true", SECRET), "by its `mac`"),
        (("conntrack", "forward: 'tcp,tcp_flags=+syn'"), "not known by tcp_flags"),
    ],
)
def test_bad_params_are_refused(load, function, cause):
    with pytest.raises(InputError, match=rf"chain.yaml:4: .*{cause}"):
        load(function)


def test_a_chain_that_would_hide_replies_is_refused(load):
    for function in ((*L4, "servers: 10.0.0.1"), (*L7, "servers: 10.0.0.1"), ("conntrack",)):
        with pytest.raises(InputError, match="symmetric"):
            load(function, head="symmetric: false")
    with pytest.raises(InputError, match="5: f0 already has this server"):
        load(
            (*L7, "servers: 10.0.0.1"),
            ("l4-balancer", "address: 192.0.2.2, port: 80, servers: 10.0.0.1"),
        )


def test_trace_follows_a_balancer(load):
    servers = "servers: [{address: 10.0.0.1, port: 5353}, {address: 10.0.0.2, weight: 0}]"
    policy = load((*L4, servers), (*L7, "routes: {path: /a, servers: [10.0.0.1, 10.0.0.2]}"))
    left = trace(policy, packet("udp,nw_dst=192.0.2.1,tp_dst=53")).packet
    assert (left[Field.NW_DST], left[Field.TP_DST]) == (int(ip_address("10.0.0.1")), 5353)
    request = trace(policy, packet("tcp,nw_dst=192.0.2.1,tp_dst=80"))
    assert (request.verdict, request.unsettled) == ("unknown", {Field.NW_DST})
    verdicts = [trace(policy, packet(f"udp,nw_dst=10.0.0.2,tp_dst={n}")).verdict for n in (53, 54)]
    assert verdicts == ["drop", "accept"]


def test_a_classifier_takes_in_the_servers_replies_and_no_others(load):
    servers = "servers: [10.0.0.1, {address: 10.0.0.2, weight: 0}]"
    _, back = claims(load((*L4, servers), head="classifier: udp,nw_dst=192.0.2.1,tp_dst=53"))
    replies = (packet(f"udp,nw_src=10.0.0.{n},tp_src=53") for n in (1, 2, 3))
    entering = [any(fits(match, each) for match in back.own + back.related) for each in replies]
    assert entering == [True, True, False]


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("tcp,tp_dst=80", "accept"),
        ("tcp,tp_dst=80,tcp_flags=ack", "drop"),
        ("tcp,tp_dst=80,direction=reverse", "drop"),
        ("tcp,tp_dst=22,direction=reverse", "accept"),
        ("udp6,tp_src=53,ct_state=+est+rpl", "accept"),
    ],
)
def test_trace_follows_conntrack(load, text, verdict):
    assert trace(load(("conntrack", "reverse: 'tcp,tp_dst=22'")), packet(text)).verdict == verdict
