"""The queue models against the textbook's formulas in exact arithmetic."""

from fractions import Fraction
from math import factorial, inf, nan

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nfp_queueing.models import Load, ModelError, mmc, mmck_loss, split_mm1
from nfp_queueing.sizing import Dispatch, size

seeded = settings(max_examples=60, derandomize=True, deadline=None)


def exact_p_wait(offered: Fraction, servers: int) -> Fraction:
    """Erlang's C. Each weight a^n/n! is scaled by c! q^c, where a = p/q, to keep it whole."""
    p, q = offered.as_integer_ratio()
    weight, idle = factorial(servers) * q**servers, 0
    for n in range(1, servers + 1):
        idle += weight
        weight = weight * p // (q * n)
    busy = weight / (1 - offered / servers)
    return busy / (idle + busy)


def exact_loss(offered: Fraction, servers: int, capacity: int) -> Fraction:
    weights = [Fraction(1)]
    for n in range(1, capacity + 1):
        weights.append(weights[-1] * offered / min(n, servers))
    return weights[-1] / sum(weights)


def close_to(exact):
    return pytest.approx(float(exact), rel=1e-9, abs=1e-300)


def test_a_case_worked_on_paper():
    state = mmc(Load(3, 2), 2)
    assert state.utilisation == 0.75
    assert state.p_wait == close_to(Fraction(9, 14))
    assert state.mean_queue == close_to(Fraction(27, 14))
    assert state.mean_wait_s == close_to(Fraction(9, 14))


@seeded
@given(st.integers(1, 300), st.integers(1, 999))
def test_mmc(servers, per_mille):
    arrivals = servers * per_mille
    p_wait = exact_p_wait(Fraction(arrivals, 1000), servers)
    state = mmc(Load(arrivals, 1000), servers)
    assert state.p_wait == close_to(p_wait)
    assert state.mean_wait_s == close_to(p_wait / (servers * 1000 - arrivals))


@pytest.mark.parametrize("offered", [9_000, 9_900, 9_999])
def test_mmc_with_ten_thousand_servers(offered):
    exact = exact_p_wait(Fraction(offered), 10_000)
    assert mmc(Load(offered, 1), 10_000).p_wait == close_to(exact)


@seeded
@given(st.integers(1, 40), st.integers(0, 100), st.sampled_from([1, 30, 99, 100, 101, 250]))
def test_mmck_below_at_and_above_saturation(servers, waiting, percent):
    exact = exact_loss(Fraction(servers * percent, 100), servers, servers + waiting)
    assert mmck_loss(Load(servers * percent, 100), servers, servers + waiting) == close_to(exact)


def test_an_overloaded_long_queue_loses_the_excess():
    assert mmck_loss(Load(20_000, 1), 10_000, 1_000_000) == close_to(0.5)


def test_split_queues_are_each_an_mm1_and_wait_longer():
    split, single = split_mm1(Load(300, 100), 4), mmc(Load(75, 100), 1)
    assert split.mean_wait_s == close_to(single.mean_wait_s)
    assert split.mean_queue == close_to(4 * single.mean_queue)
    assert split.mean_wait_s > mmc(Load(300, 100), 4).mean_wait_s


@seeded
@given(st.integers(1, 3000), st.sampled_from([1e-4, 1e-3, 0.05]), st.sampled_from(Dispatch))
def test_sizing_is_the_least_that_meets_the_targets(arrivals, wait, dispatch):
    load, model = Load(arrivals, 100), mmc if dispatch is Dispatch.SHARED else split_mm1
    sizing = size(load, dispatch, wait=wait, loss=1e-4)
    servers = sizing.state.servers
    assert sizing.state.mean_wait_s <= wait
    assert servers == load.fewest_servers or model(load, servers - 1).mean_wait_s > wait

    offered, sharing = Fraction(arrivals, 100 * sizing.queues), servers // sizing.queues
    assert exact_loss(offered, sharing, sizing.capacity) <= 1e-4
    assert sizing.capacity == sharing or exact_loss(offered, sharing, sizing.capacity - 1) > 1e-4
    assert sizing.ring_size.bit_count() == 1
    assert sizing.ring_size // 2 < sizing.capacity <= sizing.ring_size


@pytest.mark.parametrize("rate", [0, -1, nan, inf])
def test_impossible_rates(rate):
    with pytest.raises(ModelError, match="arrival rate"):
        Load(rate, 1)


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ({"servers": 4}, "at least 5 servers"),
        ({"servers": 0}, "from 1 to"),
        ({"servers": 10**12}, "from 1 to"),
        ({"wait": 0}, "more than 0"),
        ({"wait": 1e-12}, "more than 100000 servers"),
        ({"loss": 0}, "between 0 and 1"),
        ({"loss": nan}, "between 0 and 1"),
    ],
)
def test_impossible_targets(targets, message):
    with pytest.raises(ModelError, match=message):
        size(Load(400, 100), Dispatch.RSS, **targets)
