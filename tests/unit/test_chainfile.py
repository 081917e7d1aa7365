import gzip
from contextlib import suppress
from ipaddress import ip_interface, ip_network
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import HEADER, Field
from nfp_analyzer.footprint import OPAQUE, ROLES, Footprint
from nfp_analyzer.function import Interface, Mode, Route
from nfp_analyzer.plan import Move
from sfc_nfp import chainfile
from sfc_nfp.chainfile import functions

FIREWALL = "*filter\n:FORWARD DROP [0:0]\n-A FORWARD -i eth0 -p tcp --dport 80 -j ACCEPT\nCOMMIT\n"
ALERT = 'alert tcp any any -> $HOME_NET 80 (msg:"x"; content:"x"; sid:1;)\n'
FULL = """\
name: edge
classifier: ip,nw_dst=10.1.0.0/24
ports: {ingress: uplink, egress: web}
symmetric: no
moves: [mirror, skip]
functions:
  - name: fw
    kind: iptables
    rules: fw.rules
    interfaces:
      ingress: eth0
      egress:
        - name: eth1
          address: [192.0.2.1/24, "2001:db8::1/64"]
          mac: 52:54:00:12:34:56
          routes: [10.1.0.0/24, {to: 0.0.0.0/0, mac: 02-AA-00-00-00-01}]
        - {name: eth1.7, vlan: 7, mtu: 9000}
    ports: {ingress: fw-in, egress: fw-out}
    authoritative: true
    conntrack: {size: 10_000, timeouts: {udp_timeout: 45}}
  - name: ids
    kind: snort
    rules: [ids.rules.gz]
    vars: {HOME_NET: [10.1.0.0/24, 10.2.0.0/24]}
    service_rate: 9e4
    max_lag: 0
  - name: no
    kind: dpi
    mode: tap
    ports: span
    latency: 200e-6
    watches: ["tcp,tp_dst=80", udp]
    lab: {command: "dpi --label 'a b'"}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("chain")
    (folder / "fw.rules").write_text(FIREWALL)
    (folder / "ids.rules.gz").write_bytes(gzip.compress(ALERT.encode()))
    (folder / "ips.rules").write_text(ALERT.replace("alert", "drop"))
    return folder


@pytest.fixture(scope="module")
def load(folder):
    def load(text: str):
        (folder / "chain.yaml").write_bytes(text.encode())
        return chainfile.load(folder / "chain.yaml")

    return load


def one(keys: str) -> str:
    return f"name: c\nfunctions:\n  - {{name: f, {keys}}}\n"


def test_every_key(load, folder):
    chain = load(FULL)
    policy = chain.policy
    firewall, ids, dpi = policy.functions
    assert (policy.name, policy.symmetric, policy.speculate) == ("edge", False, False)
    assert policy.moves == {Move.MIRROR, Move.SKIP}
    assert policy.classifier[0][Field.NW_DST] == ((0x0A010000, 0x0A0100FF),)
    assert (chain.ports.ingress, chain.ports.egress) == ("uplink", "web")

    assert (firewall.mode, firewall.authoritative, firewall.origin.line) == (Mode.ROUTED, True, 7)
    assert firewall.behaviour.rule_count == 1
    assert firewall.sides.ingress == (Interface("eth0"),)
    assert firewall.sides.egress == (
        Interface(
            "eth1",
            (ip_interface("192.0.2.1/24"), ip_interface("2001:db8::1/64")),
            "52:54:00:12:34:56",
            routes=(
                Route(ip_network("10.1.0.0/24")),
                Route(ip_network("0.0.0.0/0"), "02:aa:00:00:00:01"),
            ),
        ),
        Interface("eth1.7", vlan=7, mtu=9000),
    )
    assert chain.deployments["fw"].rules == (folder / "fw.rules",)
    assert chain.deployments["fw"].conntrack.size == 10_000
    assert chain.deployments["fw"].conntrack.timeouts == {"udp_timeout": 45}

    assert (ids.mode, ids.role, ids.service_rate, ids.max_lag) == (Mode.BRIDGED, "ids", 90_000, 0)
    assert chain.deployments["ids"].variables == {"HOME_NET": "[10.1.0.0/24,10.2.0.0/24]"}

    assert (dpi.name, dpi.mode, dpi.latency, len(dpi.watches)) == ("no", Mode.TAP, 200e-6, 2)
    tap = chain.deployments["no"]
    [only] = tap.instances
    assert (only.ports.ingress, only.ports.egress) == ("span", None)
    assert tap.lab_command == ("dpi", "--label", "a b")


def test_instances(load):
    chain = load(one("instances: [{ports: {ingress: a, egress: b}, weight: 3}, {standby: yes}]"))
    first, second = chain.deployments["f"].instances
    assert (first.ports.egress, first.weight, first.standby) == ("b", 3, False)
    assert (second.ports, second.weight, second.standby) == (None, 1, True)
    assert chain.policy.functions[0].instances == 2


def test_a_chain_behind_another_bridge(load):
    policy = load("recirculations: 1\n" + one("readdressed: yes, spread_by: ip_src")).policy
    [function] = policy.functions
    assert (policy.recirculations, function.readdressed) == (1, True)
    assert function.spread_by == ("ip_src",)


def test_defaults_relax_nothing(load):
    policy = load("name: c\nfunctions: [{name: f}]").policy
    [function] = policy.functions
    assert (policy.classifier, policy.symmetric, policy.speculate) == (({},), True, False)
    assert (function.role, function.declared, function.watches) == ("opaque", None, None)
    assert not function.authoritative and not function.best_effort


@pytest.mark.parametrize("role", ROLES)
def test_the_mode_follows_from_the_role(load, role):
    routed = role in ("nat", "firewall", "proxy", "load-balancer", "vpn")
    [function] = load(one(f"kind: {role}")).policy.functions
    assert function.mode is (Mode.ROUTED if routed else Mode.BRIDGED)


@pytest.mark.parametrize(
    ("keys", "footprint"),
    [
        ("reads: [ip_src]", Footprint({"nw_src"}, OPAQUE.writes, True, True, True)),
        ("writes: [], drops: false", Footprint(OPAQUE.reads, set(), False, True, False)),
        ("kind: probe, writes: ip_dscp", Footprint(HEADER, {"nw_tos"}, False, True, True)),
        ("kind: probe, drops: yes, stateful: no", Footprint(HEADER, set(), True, False, False)),
        ("kind: probe, drops: yes, answers: no", Footprint(HEADER, set(), True, True, False)),
        ("kind: probe, reads: [header, payload]", ROLES["ids"]),
    ],
)
def test_a_footprint_takes_what_it_leaves_unsaid_from_the_role(load, keys, footprint):
    assert load(one(keys)).policy.functions[0].declared == footprint


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + FULL,
        FULL.replace("\n", "\r\n"),
        FULL.replace("\n", " \t# note\n"),
        FULL + "---\n",
        FULL.rstrip(),
    ],
    ids=["bom", "crlf", "comments", "separator", "unended"],
)
def test_files_as_people_save_them(load, saved):
    assert load(saved) == load(FULL)


def test_anchors_and_merges(load):
    text = "name: c\nfunctions:\n- &a {name: a, kind: ids, max_lag: 8}\n- {name: b, <<: *a}\n"
    second = load(text).policy.functions[1]
    assert (second.name, second.kind, second.max_lag) == ("b", "ids", 8)


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
SEVENTEEN = "name: c\nfunctions:\n" + "".join(f"- name: f{n}\n" for n in range(17))
REFUSED = [
    ("", 0, "empty"),
    ("- a", 1, "expected a mapping with name and functions, found a list"),
    ("name: c", 1, "'functions' is missing"),
    ("name: c\nfunctons: []", 2, "unknown key 'functons'; did you mean 'functions'?"),
    ("name: c\nfunctions: []\nname: d", 3, "'name' is already on line 1"),
    ("name: c\nfunctions:\n\t- name: f", 3, "spaces, not tabs"),
    ("name: c\nfunctions: [\n  {name: f\n]", 4, "not valid YAML"),
    ("# \xa0\nname:\xa0c\nfunctions: []", 2, "no-break space"),
    ("name: c\nfunctions: []\n\x01", 3, "not valid YAML"),
    ("name: c\nfunctions: []\n---\nname: d", 4, "one YAML document"),
    ("name: c\nfunctions:\n  name: f", 3, "expected a list"),
    ("name: c\nfunctions: []\nmoves:", 3, "found nothing"),
    ("name: c\nfunctions: []\nmoves: [miror]", 3, "did you mean 'mirror'?"),
    ("name: c\nfunctions: []\nreorder: perhaps", 3, "true or false"),
    ("name: c\nfunctions: []\nshadow: soon", 3, "true or false"),
    ("name: c\nfunctions: []\nclassifier: []", 3, "matches nothing"),
    ("name: c\nfunctions: []\nclassifier:\n- ip\n- ip,nw_dst=10.1.0.0/33", 5, "10.1.0.0/33"),
    ("name: ../c\nfunctions: []", 1, "expected a name"),
    ("name: c\nfunctions: []\nports: {ingress: a, egress: a}", 3, "port 'a' is already used"),
    ("name: c\nfunctions: []\nports: {ingress: a, egress: 'b,drop'}", 3, "expected a name"),
    ("name: c\nfunctions:\n- name: f\n- name: f", 4, "'f' is already used on line 3"),
    ("name: &a [*a]", 1, "no anchor"),
    ("name: " + "[" * 50, 1, "nested"),
    ("#" * (1 << 21), 0, "at most"),
    (LAUGHS, 13, "aliases expanded"),
    (SEVENTEEN, 19, "at most 16"),
    (one("kind: iptable"), 3, "did you mean 'iptables'?"),
    (one("on_failure: bypas"), 3, "did you mean 'bypass'?"),
    (one("kind: nat, on_failure: bypass"), 3, "give it a standby"),
    (one("instances: 2"), 3, "expected a list"),
    (one("instances: []"), 3, "one that is not a standby"),
    (one("instances: [{standby: true}]"), 3, "not a standby"),
    (one("instances: [{weight: 0}]"), 3, "from 1 to 100"),
    (one("instances: [{wieght: 2}]"), 3, "did you mean 'weight'?"),
    (one(f"instances: [{'{}, ' * 17}]"), 3, "a function has at most 16"),
    (one("instances: [{}], ports: {ingress: a, egress: b}"), 3, "each instance has its own"),
    (one("instances: [&i {ports: {ingress: a, egress: b}}, *i]"), 3, "'a' is already used"),
    (one("conntrack: {helpers: [ftp]}"), 3, "not supported by this version"),
    (one("conntrack: {timeouts: {udp_timout: 3}}"), 3, "did you mean 'udp_timeout'?"),
    (one("kind: iptables"), 3, "needs `rules`"),
    (one("kind: iptables, rules: gone.rules"), 3, "gone.rules: No such file"),
    (one("kind: iptables, rules: [fw.rules, fw.rules]"), 3, "listed twice"),
    (one("kind: firewall, rules: fw.rules"), 3, "set `kind` to their language"),
    (one("kind: ids, vars: {A: any}"), 3, "only snort rules"),
    (one("kind: snort, rules: ips.rules, vars: {A: ! 10.0.0.1}"), 3, "in quotes"),
    (one("mode: tap"), 3, "only reads"),
    (one("kind: ids, mode: tap, drops: true"), 3, "only reads"),
    (one("kind: ids, mode: tap, ports: {ingress: a, egress: b}"), 3, "one port"),
    (one("kind: ids, ports: {ingress: a}"), 3, "'egress' is missing"),
    (one("watches: tcp,tp_dst=80"), 3, "commas in quotes"),
    (one("reads: [nw_scr]"), 3, "did you mean 'nw_src'?"),
    (one("drops: maybe"), 3, "expected true or false"),
    (one("max_lag: 32769"), 3, "from 0 to 32768"),
    (one("max_lag: -1"), 3, "from 0 to 32768"),
    (one("latency: 200"), 3, "seconds"),
    (one("service_rate: nan"), 3, "packets per second"),
    (one("interfaces: {ingress: {address: 300.0.0.1/8}}"), 3, "expected an address"),
    (one("interfaces: {ingress: {address: 'fe80::1%a b'}}"), 3, "expected an address"),
    (one("interfaces: {ingress: {mac: '01:00:5e:00:00:01'}}"), 3, "unicast"),
    (one("interfaces: {ingress: {routes: [10.0.0.1/8]}}"), 3, "did you mean 10.0.0.0/8?"),
    (one('lab: {command: "a \'b"}'), 3, "no closing quotation"),
]


@pytest.mark.parametrize(("text", "line", "cause"), REFUSED, ids=[each[2] for each in REFUSED])
def test_refusals_name_the_line_and_the_cause(load, folder, text, line, cause):
    with pytest.raises(InputError) as caught:
        load(text)
    assert caught.value.origin == (str(folder / "chain.yaml"), line)
    assert cause in caught.value.cause


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.integers(0, len(FULL)),
    st.integers(0, 12),
    st.sampled_from(["", "[]", "{}", "~", "[[a]]", "{a: b}", ": ", "\n", '"\\0"', "? ", "*a", "é"]),
)
def test_a_damaged_file_raises_nothing_but_input_errors(load, start, length, insert):
    with suppress(InputError):
        assert load(FULL[:start] + insert + FULL[start + length :]).policy.name


def test_the_manual_names_every_key():
    manual = (Path(__file__).parents[2] / "docs/chain-file.md").read_text()
    assert [key for key in (*chainfile.KEYS, *functions.KEYS) if f"`{key}`" not in manual] == []


def test_many_files_load_as_each_does_alone(tmp_path):
    paths = [tmp_path / f"{number}.yaml" for number in range(60)]
    for number, path in enumerate(paths):
        path.write_text(f"name: c{number}\nfunctions: [{{name: a}}, {{name: b, kind: ids}}]")
    assert chainfile.load_all(paths) == [chainfile.load(path) for path in paths]
    for path in paths[40::10]:
        path.write_text("name: c\nfunction: []")
    with pytest.raises(InputError, match=r"40\.yaml:2: unknown key"):
        chainfile.load_all(paths)
