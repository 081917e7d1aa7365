"""nginx, HAProxy and OpenVPN: what they listen on, and which traffic they touch."""

import json
from pathlib import Path

import pytest

from nfp_analyzer import formats
from nfp_analyzer.behaviour import Behaviour, Opaque
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Field
from nfp_analyzer.function import Mode
from nfp_analyzer.match import fits
from nfp_analyzer.match_syntax import parse_packet
from sfc_nfp import chainfile
from sfc_nfp.cli.main import _dispatch as run
from traced import HERE, function, outcome

CASES = Path(__file__).parents[1] / "cases"
PROBES = {
    "web": "tcp,nw_dst=10.2.0.5,tp_src=999,tp_dst=80",
    "reply": "tcp,nw_src=10.2.0.5,tp_src=80,tp_dst=999",
    "other-host": "tcp,nw_dst=10.2.0.6,tp_src=999,tp_dst=80",
    "other-port": "tcp,nw_dst=10.2.0.5,tp_src=999,tp_dst=81",
    "web6": "tcp6,ipv6_dst=fd00::5,tp_src=999,tp_dst=80",
    "udp": "udp,nw_dst=10.2.0.5,tp_src=999,tp_dst=80",
    "dns": "udp,nw_dst=10.9.9.9,tp_src=999,tp_dst=53",
    "ping": "icmp,nw_dst=10.2.0.6",
}
SERVER = "web reply"
PORT_80 = "web reply other-host web6"
ALL_TCP = "web reply other-host other-port web6"
NETWORK = "web reply other-host other-port udp ping"
ALL = " ".join(PROBES)
FRAMES = {
    "nginx": "server {{ listen 10.1.0.1:1; {} }}",
    "haproxy": "listen front\n  bind 10.1.0.1:1\n  {}\n",
    "openvpn": "dev tun\nserver 10.8.0.0 255.255.255.0\n{}\n",
}


def read(folder: Path, kind: str, text: str) -> Behaviour:
    behaviour = function(folder, text, kind=kind).behaviour
    assert behaviour
    return behaviour


def listed(behaviour: Behaviour) -> list[str]:
    return [
        f"{each.origin.line} {each.use} {each.protocol} {each.address} {each.ports}"
        for each in behaviour.endpoints
    ]


@pytest.mark.parametrize(
    ("name", "role", "expected"),
    [
        (
            "nginx-comments-quotes",
            "load-balancer",
            [
                "4 upstream tcp 10.2.0.5 (8000, 8000)",
                "5 upstream tcp 10.2.0.6 (8000, 8000)",
                "10 listener tcp 0.0.0.0 (8080, 8080)",
                "13 listener tcp 0.0.0.0 (8084, 8084)",
            ],
        ),
        (
            "haproxy-bind-forms",
            "proxy",
            [
                "8 listener tcp * (8080, 8080)",
                "9 listener tcp 10.1.0.1 (9000, 9002)",
                "9 listener tcp 10.1.0.2 (9100, 9100)",
                "13 upstream tcp 10.2.0.5 None",
            ],
        ),
        (
            "openvpn-comments",
            "vpn",
            ["7 listener udp 10.1.0.1 (1195, 1195)", "8 network None 10.8.0.0/24 None"],
        ),
    ],
)
def test_truth_cases(name: str, role: str, expected: list[str], tmp_path: Path) -> None:
    chain = chainfile.load(CASES / name / "chain.yaml")
    (only,) = chain.policy.functions
    assert only.behaviour
    assert (only.role, only.mode, listed(only.behaviour)) == (role, Mode.ROUTED, expected)
    assert outcome(only, "tcp,nw_src=10.1.0.5,nw_dst=10.3.0.5,tp_dst=9200") == "accept"
    (path,) = chain.deployments[only.name].rules
    assert formats.detect(path) == only.kind
    from_windows = "\ufeff" + path.read_text().rstrip().replace("\n", "\t\r\n")
    assert listed(read(tmp_path, only.kind, from_windows)) == expected


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("nginx", "", ""),
        ("nginx", "listen 80;", "web reply other-host"),
        ("nginx", "listen [::];", "web6"),
        ("nginx", "listen [::]:80 ipv6only=off;", PORT_80),
        ("nginx", "listen 80 quic; listen unix:/run/a;", "udp"),
        ("nginx", "listen 79-81;", "web reply other-host other-port"),
        ("nginx", "listen 10.2.0.5:1;", "web reply other-port udp"),
        ("nginx", "location / { proxy_pass http://10.2.0.5/$uri; }", SERVER),
        ("nginx", "location / { proxy_pass https://10.2.0.5; }", ""),
        ("nginx", "location / { fastcgi_pass 10.2.0.5:80; }", SERVER),
        ("nginx", "location / { proxy_pass http://unix:/run/a:/b; }", ""),
        ("nginx", "location / { proxy_pass http://app.example; }", f"{PORT_80} dns"),
        ("nginx", "location / { proxy_pass http://app; }", f"{ALL_TCP} dns"),
        ("nginx", "location / { proxy_pass http://10.2.0.5$x; }", f"{ALL_TCP} dns"),
        (
            "nginx",
            "listen 2 udp; proxy_pass a; } upstream a { server 10.2.0.5:80;",
            "web reply udp",
        ),
        ("nginx", "access_log syslog:server=10.2.0.5:80,tag=a;", "udp"),
        ("nginx", "resolver 10.9.9.9 valid=1s;", "dns"),
        ("nginx", "proxy_bind $remote_addr transparent;", f"{ALL_TCP} udp dns"),
        ("nginx", "map $a $b { listen 80; include a*.map; }", ""),
        ("nginx", "preread_by_lua_block{ x = '}' -- it's\n }", ALL),
        ("nginx", "include elsewhere/*.conf;", ALL),
        ("nginx", "otel_exporter { endpoint a:1; }", ALL),
        ("haproxy", "", ""),
        ("haproxy", "bind *:80 # ,:81", "web reply other-host"),
        ("haproxy", "bind [::]:80 v6only", "web6"),
        ("haproxy", "bind quic4@:80,/run/a,abns@b", "udp"),
        ("haproxy", "bind 10.1.0.1:2 transparent", ALL_TCP),
        ("haproxy", 'bind ":${PORT}"', f"{ALL_TCP} udp dns"),
        ("haproxy", "server a '10.2.0.5':80", SERVER),
        ("haproxy", "server a fd00::5:80", "web6"),
        ("haproxy", "server a 10.2.0.5:+1", "web reply other-port"),
        ("haproxy", "server a 10.2.0.5:1 check port 80", PORT_80),
        ("haproxy", "server a 0.0.0.0", ALL_TCP),
        ("haproxy", "server-template a 3 app.example:80", f"{PORT_80} dns"),
        ("haproxy", "source 0.0.0.0 usesrc client", ALL_TCP),
        ("haproxy", "log 10.2.0.5:80 local0", "udp"),
        ("haproxy", "http-request set-dst var(a)", f"{ALL_TCP} udp dns"),
        ("haproxy", "global\n lua-load a.lua", ALL),
        ("haproxy", "listen old :80", "web reply other-host"),
        ("openvpn", "", ""),
        ("openvpn", "<key>\nport 80\n</key>", ""),
        ("openvpn", "port 1\n--port 80", "udp"),
        ("openvpn", "proto tcp-server\nlport 80", PORT_80),
        ("openvpn", "nobind\nrport 80\nremote 10.2.0.5", "udp"),
        ("openvpn", "<connection>\nnobind\nremote 10.2.0.5 80 tcp\n</connection>", SERVER),
        ("openvpn", "nobind\nremote vpn.example 80", "udp dns"),
        ("openvpn", "route 10.2.0.0 255.255.255.0", NETWORK),
        ("openvpn", "route 10.2.0.6", "other-host ping"),
        ("openvpn", "route 10.2.0.6 255.255.255.255 net_gateway", ""),
        ("openvpn", 'push "route 10.2.0.0 255.255.255.0"', NETWORK),
        ("openvpn", "server-ipv6 fd00::/64", "web6"),
        ("openvpn", 'push "redirect-gateway def1"', ALL),
        ("openvpn", "client", ALL),
        ("openvpn", "up ./routes", ALL),
        ("openvpn", "dev tap0", ALL),
        ("openvpn", "config elsewhere.conf", ALL),
    ],
)
def test_what_is_touched(kind: str, text: str, expected: str, tmp_path: Path) -> None:
    behaviour = read(tmp_path, kind, FRAMES[kind].format(text))
    assert behaviour.touches
    packets = {name: parse_packet(line, HERE) for name, line in PROBES.items()}
    touched = [name for name, p in packets.items() if any(fits(m, p) for m in behaviour.touches)]
    assert touched == expected.split()


def test_compile_lists_the_endpoints(capsys: pytest.CaptureFixture[str]) -> None:
    path = CASES / "haproxy-bind-forms/lb.cfg"
    assert run(["compile", str(path), "--format", "json"]) == 0
    endpoints = json.loads(capsys.readouterr().out)["endpoints"]
    assert [each["ports"] for each in endpoints] == ["8080", "9000-9002", "9100", None]
    assert list(endpoints[3].values()) == [str(path), 13, "upstream", "tcp", "10.2.0.5", None]


def test_only_traffic_into_the_tunnel_is_surely_wrapped(tmp_path: Path) -> None:
    behaviour = read(tmp_path, "openvpn", FRAMES["openvpn"].format('push "route 10.2.0.5"'))
    (rule,) = (each for each in behaviour.rules() if each.action == Opaque() and not each.unknown)
    assert (rule.origin.line, [set(each) for each in rule.matches]) == (
        2,
        [{Field.FAMILY, Field.NW_DST}],
    )


def test_nginx_includes_keep_their_lines(tmp_path: Path) -> None:
    (tmp_path / "sites").mkdir()
    (tmp_path / "sites/a.conf").write_text("server {\n include listen.inc;\n}")
    (tmp_path / "listen.inc").write_text("\n\nlisten 81;")
    behaviour = read(tmp_path, "nginx", "http { include sites/*.conf; include sites/*.no; }")
    (rule, _) = behaviour.rules()
    assert rule.origin == (str(tmp_path / "listen.inc"), 3)


def test_includes_have_limits(tmp_path: Path) -> None:
    for number in range(20):
        (tmp_path / f"deep{number}").write_text(f"config deep{number + 1}")
        (tmp_path / f"wide{number}").write_text(f"include wide{number + 1};" * 9 * (number < 9))
    with pytest.raises(InputError, match=r"deep15:1: .*limit of 16"):
        read(tmp_path, "openvpn", "config deep0")
    with pytest.raises(InputError, match="limit of 4,096 included files"):
        read(tmp_path, "nginx", "include wide0;")


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        ("nginx", "server { listen 80 }", "';' is missing"),
        ("nginx", "server { root /a\nlisten 80; }", "';' is missing"),
        ("nginx", "server { listen 80\nlisten 81; }", "';' is missing"),
        ("nginx", "server { listen 80;", "'}' is missing"),
        ("nginx", "server { } }", "too many"),
        ("nginx", 'server { return 200 "a; }', "not closed"),
        ("nginx", "server { listen 80000; }", "not a port"),
        ("nginx", "server { listen 10.0.0.256:80; }", "not an IP address"),
        ("nginx", "include nginx-0.rules;", "loop"),
        ("nginx", "a {" * 40, "limit"),
        ("haproxy", "bind :80", "before any section"),
        ("haproxy", "listen a :8x", "not a port"),
        ("haproxy", 'listen "a', "not closed"),
        ("openvpn", "<ca>\nabc", "not closed"),
        ("openvpn", "server 10.8.0.0", "missing"),
        ("openvpn", "server 10.8.0.0 255.0.255.0", "10.8.0.0/255.0.255.0"),
        ("openvpn", "proto sctp", "not udp or tcp"),
        ("openvpn", "config openvpn-0.rules", "loop"),
    ],
)
def test_damage_names_its_line(kind: str, text: str, cause: str, tmp_path: Path) -> None:
    with pytest.raises(InputError, match=f"rules:2: .*{cause}"):
        read(tmp_path, kind, f"# first\n{text}\n")
