"""How new connections are shared among instances, in every state."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from nfp_analyzer.planner import plan
from sfc_nfp import chainfile
from sfc_nfp.openflow.spread import SHARES, shares
from sfc_nfp.switch.record import InstanceRecord

SETTINGS = settings(max_examples=200, derandomize=True, deadline=None)
IDS = st.sets(st.integers(1, 16))
POOLS = st.lists(st.tuples(st.integers(1, 100), st.booleans()), min_size=1, max_size=16).map(
    lambda drawn: [
        InstanceRecord(number, (), weight, standby and number > 1)
        for number, (weight, standby) in enumerate(drawn, 1)
    ]
)


@SETTINGS
@given(POOLS)
def test_shares_follow_the_weights_in_any_order(pool):
    weights = {each.id: each.weight for each in pool if not each.standby}
    dealt = Counter(shares(pool, (), ()))
    assert dealt.keys() == weights.keys()
    for number, weight in weights.items():
        part = weight / sum(weights.values())
        assert (SHARES - len(weights)) * part <= dealt[number] <= SHARES * part + 1
    assert shares(pool[::-1], (), ()) == shares(pool, (), ())


@SETTINGS
@given(POOLS, IDS, IDS)
def test_only_the_shares_of_an_absent_instance_move(pool, down, drained):
    willing = {each.id for each in pool} - down - drained
    standbys = {each.id for each in pool if each.standby} & willing
    for home, owner in zip(shares(pool, (), ()), shares(pool, down, drained), strict=True):
        if home in willing:
            assert owner == home
        elif home in down and standbys:
            assert owner in standbys
        else:
            assert owner in (willing - standbys or standbys or {0})


def test_a_function_with_several_instances_is_in_no_join(tmp_path):
    def reasons(instances):
        (tmp_path / "chain.yaml").write_text(
            "name: c\nfunctions:\n"
            "- {name: a, kind: ids, max_lag: 0, latency: 0.001}\n"
            f"- {{name: b, kind: ids, max_lag: 0, latency: 0.001, instances: {instances}}}\n"
        )
        return plan(chainfile.load(tmp_path / "chain.yaml").policy).classes[0].reasons

    assert all(each.move == "join" for each in reasons("[{}]"))
    several = reasons("[{}, {}]")
    assert not any(each.move for each in several)
    assert "b has several" in several[1].text
