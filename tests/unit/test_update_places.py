"""Which updates must hold a chain's traffic back."""

from dataclasses import replace

import pytest

from nfp_analyzer.planner import plan
from sfc_nfp import chainfile
from sfc_nfp.openflow.emit import emit
from sfc_nfp.openflow.program import Allocation, Bindings, Member, Pair, Port
from sfc_nfp.switch.describe import describe
from sfc_nfp.switch.flows import Difference
from sfc_nfp.switch.update import Update


@pytest.fixture
def held(tmp_path):
    def placed(names, keys=""):
        listed = (
            f"{{name: {each}, kind: ips, ports: {{ingress: {each}0, egress: {each}1}}}}"
            for each in names
        )
        (tmp_path / "chain.yaml").write_text(
            f"name: c\nmoves: []\nports: {{ingress: in, egress: out}}\n{keys}\n"
            f"functions: [{', '.join(listed)}]"
        )
        chain, slots = chainfile.load(tmp_path / "chain.yaml"), {n: ord(n) % 16 for n in names}

        def pair(slot):
            return Pair(Port(2 * slot + 1, 1500), Port(2 * slot + 2, 1500))

        bindings = Bindings(pair(0), {n: (Member(1, pair(s)),) for n, s in slots.items()})
        planned, allocation = plan(chain.policy), Allocation(1, slots, {})
        program = emit(planned, bindings, allocation)
        record = describe(chain, planned, bindings, allocation, program)
        return Update(chain, planned, program, None, record, None)

    def needs_hold(before, after, keys=""):
        difference = Difference(["table=51 actions=drop"], programmed=True)
        return replace(
            placed(after, keys), old=placed(before).new, difference=difference
        ).needs_hold()

    return needs_hold


@pytest.mark.parametrize(
    ("longer", "shorter", "expected"),
    [("abc", "a", False), ("abc", "ac", False), ("abc", "b", True), ("abcde", "ace", True)],
)
def test_functions_on_both_sides_of_another_are_two_places(held, longer, shorter, expected):
    assert held(longer, shorter) == held(shorter, longer) == expected


def test_the_classifier_is_a_place(held):
    assert not held("ab", "ab", "classifier: udp")
    assert held("ab", "a", "classifier: udp")
