"""What all functions inside the switch share, up to the program."""

import pytest

from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Direction, Field
from nfp_analyzer.passes import passes
from nfp_analyzer.plan import Host, Move
from nfp_analyzer.planner import plan
from nfp_analyzer.trace import Verdict, trace
from sfc_nfp import chainfile
from sfc_nfp.openflow.passes import wanted


@pytest.fixture
def policy(tmp_path):
    def load(*functions, head="name: c"):
        lines = [head, "functions:", *(f"  - {{{each}}}" for each in functions)]
        (tmp_path / "c.yaml").write_text("\n".join(lines))
        return chainfile.load(tmp_path / "c.yaml").policy

    return load


def dos(name, params=""):
    return f"name: {name}, kind: dos, params: {{{params}}}"


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (dos("b", "mpbs: 1"), "did you mean 'mbps'"),
        (dos("b", "policy: redirect"), "name the switch port"),
        (dos("b", "policy: discard, redirect: x"), "nothing would go there"),
        (dos("b", "cluster: [1, 1]"), "listed twice"),
        (dos("b", "cluster: []"), "1 to 4 names"),
        (dos("b", "cluster: {id: 1, mbps: fast}"), "expected a number"),
        (dos("b", "cluster: 1, time: 2"), "b and a share the dos cluster 1"),
        (dos("b") + ", ports: {ingress: x, egress: y}", "has no `ports`"),
        ("name: b, kind: module, params: {name: ../x}", "small letters"),
        ("name: b, kind: module", "'name' is missing"),
        ("name: b, kind: nat, params: {}", "only these kinds"),
    ],
)
def test_a_wrong_parameter_is_refused_with_its_line(policy, function, cause):
    with pytest.raises(InputError, match=cause) as raised:
        plan(policy(dos("a", "cluster: 1"), function))
    assert raised.value.origin.line == 4


def test_a_redirect_cannot_lead_into_the_chain(policy):
    with pytest.raises(InputError, match="'out' is already used"):
        policy(dos("a", "redirect: out"), head="name: c\nports: {ingress: in, egress: out}")


def test_only_neighbours_share_a_pass(policy):
    chain = policy(dos("a"), dos("b"), "name: x, kind: nat", dos("c"))
    assert [[each.name for each, _ in members] for members in passes(chain)] == [["a", "b"], ["c"]]


def test_no_setting_takes_them_out_of_the_switch(policy):
    chain = policy(dos("a", "policy: discard"), "name: x, kind: nat", head="name: c\nmoves: []")
    planned = plan(chain)
    assert {(each.moved(Move.OFFLOAD), each.stages) for each in planned.classes} == {
        (("a",), (("x",),))
    }
    assert [each.hazards for each in planned.dependencies] == [("RAR", "WAR")]
    with pytest.raises(InputError, match="a needs the switch's plug-in"):
        plan(chain, Host(plugin=False))


def test_a_detector_that_may_drop_makes_a_trace_unknown(policy):
    packet = {Field.FAMILY: 0, Field.DIRECTION: Direction.FORWARD, Field.NW_PROTO: 17}
    alerting, discarding = policy(dos("a")), policy(dos("a", "policy: discard"))
    assert trace(alerting, packet).verdict is Verdict.ACCEPT
    assert trace(discarding, packet).verdict is Verdict.UNKNOWN
    assert trace(discarding, packet, idle=True).verdict is Verdict.ACCEPT


def test_a_state_is_known_by_its_owner_and_its_setup_alone(policy):
    def key(params, head="name: c"):
        return wanted(policy(dos("a", params), head=head))["a/pass/a"].steps[0].state_key

    assert key("mbps: 1") == key("mbps: 2, policy: discard") != key("mbps: 1, time: 2")
    assert key("") != key("", "name: d")
    assert key("cluster: x") == key("cluster: x", "name: d")
    assert key("cluster: x") != key("cluster: x", "name: c\ntenant: t")
