"""Which of iptables' limits the switch takes over."""

import pytest

from nfp_analyzer.limits import Bucket, Limit
from nfp_analyzer.plan import Host
from nfp_analyzer.planner import plan
from nfp_analyzer.policing import policers
from sfc_nfp import chainfile

HOST = Host(modules=frozenset({"hashlimit", "connlimit"}))
SYN = "-A FORWARD -p tcp --syn"
LIMIT = "-m limit --limit 10/sec"
ABOVE = "-m hashlimit --hashlimit-name a --hashlimit-above 10/sec --hashlimit-mode srcip"
CONNECTIONS = "-m connlimit --connlimit-above 2"
TRACKED = "-A FORWARD -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT"
REST = "-A FORWARD -p tcp --syn -j DROP"
SOURCE = frozenset({"source"})


@pytest.fixture
def moved(tmp_path):
    def limits(*rules, host=HOST, keys="", split=True):
        keys += ", split_limits: true" * split
        (tmp_path / "fw.rules").write_text("".join(f"iptables {rule}\n" for rule in rules))
        function = f"{{name: fw, kind: iptables, rules: fw.rules, authoritative: true{keys}}}"
        (tmp_path / "chain.yaml").write_text(f"name: c\nfunctions: [{function}]\n")
        hop = plan(chainfile.load(tmp_path / "chain.yaml").policy, host, explain=False).hops[0]
        return [each.limit for each in policers(hop.offload)] if hop.offload else []

    return limits


@pytest.mark.parametrize(
    ("rules", "limit"),
    [
        ([f"{SYN} {LIMIT} -j ACCEPT", REST], Limit(Bucket(10, 5))),
        ([f"{SYN} -m limit -j ACCEPT", REST], Limit(Bucket(1 / 1200, 5))),
        (
            [f"{SYN} -m limit --limit 3000/s --limit-burst 99 -j ACCEPT", REST],
            Limit(Bucket(3333, 99)),
        ),
        (
            ["-N f", f"{SYN} -j f", f"-A f {LIMIT} -j RETURN", "-A f -j DROP"],
            Limit(Bucket(10, 5)),
        ),
        (
            [TRACKED, f"-A FORWARD -p udp {ABOVE} --hashlimit-srcmask 24 -j DROP"],
            Limit(Bucket(10, 5), SOURCE, (24, 32), within=False),
        ),
        ([f"-A FORWARD -p udp {LIMIT} -j ACCEPT", "-P FORWARD DROP"], Limit(Bucket(10, 5))),
        ([f"{SYN} {CONNECTIONS} -j DROP"], Limit(2, SOURCE, (32, 32), within=False)),
        (
            [f"{SYN} -m connlimit ! --connlimit-above 2 --connlimit-daddr -j ACCEPT", REST],
            Limit(2, frozenset({"destination"}), (32, 32)),
        ),
    ],
)
def test_a_limit_that_only_drops_moves(moved, rules, limit):
    assert moved(*rules) == [limit]


@pytest.mark.parametrize(
    "rules",
    [
        pytest.param([f"{SYN} {LIMIT} -j ACCEPT"], id="the excess is accepted"),
        pytest.param([f"{SYN} {LIMIT} -j ACCEPT", f"{SYN} -j REJECT"], id="the excess is answered"),
        pytest.param([f"{SYN} {LIMIT} -j ACCEPT", f"{SYN} -j LOG", REST], id="it is logged"),
        pytest.param([f"{SYN} {LIMIT} -j ACCEPT"] * 2, id="it has a second chance"),
        pytest.param([f"{SYN} {LIMIT} -j DROP"], id="what is within it is dropped"),
        pytest.param([f"{SYN} {CONNECTIONS} -j REJECT"], id="only the function can answer"),
        pytest.param([f"-A FORWARD {ABOVE} -j DROP"], id="other protocols draw on it"),
        pytest.param([f"-A FORWARD -p udp {ABOVE} -j DROP", TRACKED], id="so do whole flows"),
        pytest.param([f"{SYN} {ABOVE} -j DROP", f"-A INPUT {ABOVE} -j DROP"], id="a shared name"),
        pytest.param(
            ["-N f", f"{SYN} -j f", "-A INPUT -j f", f"-A f {LIMIT} -j RETURN", "-A f -j DROP"],
            id="a shared chain",
        ),
        pytest.param(
            ["-N f", f"{SYN} -j f", f"{SYN} -j f", f"-A f {ABOVE} -j DROP"], id="met twice"
        ),
        pytest.param([f"{SYN} {ABOVE} -m multiport --dports 80 -j DROP"], id="a match follows"),
        pytest.param([f"{SYN} -m recent --set", f"{SYN} {ABOVE} -j DROP"], id="after an unknown"),
        pytest.param([f"{SYN} {ABOVE} --hashlimit-burst 99 -j DROP"], id="it expires early"),
        pytest.param([f"{SYN} {ABOVE} --hashlimit-rate-match -j DROP"], id="another algorithm"),
        pytest.param([f"{SYN} {ABOVE.replace('10/sec', '9kb/s')} -j DROP"], id="bytes"),
        pytest.param([f"{SYN} -m limit --limit 5000/s -j ACCEPT", REST], id="it depends on HZ"),
        pytest.param([f"{SYN} -m limit --limit 0/s -j ACCEPT", REST], id="no rate"),
        pytest.param([f"-A FORWARD -p tcp {CONNECTIONS} -j DROP"], id="not only SYNs"),
        pytest.param([f"{SYN} {CONNECTIONS} -j DROP", f"{SYN} --dport 23 -j DROP"], id="refused"),
        pytest.param(
            [f"{SYN} {ABOVE} -j DROP", "-t nat -A POSTROUTING -j SNAT --to-source 192.0.2.1"],
            id="a module beside NAT",
        ),
    ],
)
def test_any_other_stays_unknown(moved, rules):
    assert moved(*rules) == []


def test_a_module_needs_the_plug_in_and_the_operators_leave(moved):
    rules = f"{SYN} {ABOVE} -j DROP", f"{SYN} {LIMIT} -j ACCEPT", REST
    assert len(moved(*rules)) == 2
    for host in (Host(), Host(plugin=False, modules=HOST.modules)):
        assert moved(*rules, host=host) == []
        assert len(moved(*rules[1:], host=host)) == 1


def test_no_allowance_is_split_unless_the_function_says_so(moved):
    assert moved(f"{SYN} {LIMIT} -j ACCEPT", REST, split=False) == []


def test_several_instances_keep_their_own_allowances(moved):
    ports = ", ".join(f"{{ports: {{ingress: i{n}, egress: e{n}}}}}" for n in (1, 2))
    assert moved(f"{SYN} {ABOVE} -j DROP", keys=f", instances: [{ports}]") == []
