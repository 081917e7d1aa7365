"""The queue models against the textbook's formulas in exact arithmetic, and against Ciw."""

from fractions import Fraction
from math import exp, factorial, inf, log, nan

import ciw
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nfp_queueing import delay
from nfp_queueing.models import Load, ModelError, mmc, mmck_loss, split_mm1
from nfp_queueing.sizing import Dispatch, fewest_pools, size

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


@pytest.mark.parametrize("variability", [0, Fraction(1, 2), 4])
def test_variability_is_pollaczek_khinchine_for_one_server(variability):
    second_moment = (1 + variability) * Fraction(1, 100) ** 2
    exact = 80 * second_moment / (2 * Fraction(1, 5))
    assert mmc(Load(80, 100, float(variability)), 1).mean_wait_s == close_to(exact)
    assert split_mm1(Load(240, 100, float(variability)), 3).mean_wait_s == close_to(exact)


def test_variability_lengthens_a_ring_and_never_shortens_it():
    low, usual, high = (size(Load(80, 100, v), Dispatch.SHARED, servers=1) for v in (0, 1, 3))
    assert low.capacity == usual.capacity
    assert high.capacity == pytest.approx(2 * usual.capacity, abs=4)


@seeded
@given(st.integers(1, 50), st.integers(1, 999), st.sampled_from([50, 90, 99, 99.9]))
def test_wait_percentiles(servers, per_mille, percent):
    """P(wait > t) is C exp(-(cµ - λ) t)."""
    arrivals = servers * per_mille
    p_wait = exact_p_wait(Fraction(arrivals, 1000), servers)
    seconds = mmc(Load(arrivals, 1000), servers).wait_percentile(percent)
    beyond = p_wait * exp(-(servers * 1000 - arrivals) * seconds)
    assert beyond == close_to(min(p_wait, 1 - percent / 100))


def test_the_fewest_pools():
    # An M/M/1 queue waits for one service time at half load.
    assert fewest_pools(Load(399, 100), Dispatch.SHARED, 1) == 8
    assert fewest_pools(Load(401, 100), Dispatch.RSS, 3) == 3
    assert fewest_pools(Load(1e-12, 1), Dispatch.RSS, 1) == 1
    assert fewest_pools(Load(5, 2), Dispatch.SHARED, 1, wait=1e-9) is None


def through(load, servers=1, seed=0):
    return delay.sojourn(load, mmc(load, servers), np.random.default_rng(seed))


def test_the_time_in_an_mm1_queue_is_exponential():
    inside = through(Load(80, 100))
    assert inside.mean == close_to(Fraction(1, 20))
    assert inside.percentile(50) == pytest.approx(log(2) / 20, rel=0.01)
    assert inside.percentile(99) == pytest.approx(log(100) / 20, rel=0.02)


def test_sums_and_mixtures_have_exact_means():
    slow, fast = through(Load(80, 100)), through(Load(50, 100), seed=1)
    assert (slow + fast + delay.fixed(1)).mean == close_to(Fraction(107, 100))
    mixed = delay.mixture([slow, fast], [3, 1], np.random.default_rng(2))
    assert mixed.mean == close_to(Fraction(17, 400))
    assert fast.percentile(99) < mixed.percentile(99) < slow.percentile(99)


@pytest.mark.parametrize("percent", [10, 50, 90])
def test_a_fork_of_two_mm1_queues_has_its_exact_mean(percent):
    load = Load(percent, 100)
    joined = delay.fork_join([through(load), through(load, seed=1)], percent / 100)
    assert joined.mean == pytest.approx((12 - percent / 100) / 8 / (100 - percent), rel=0.01)


RUNS, CUSTOMERS, WARM_UP = 8, 2000, 200
STUDENT_99 = 3.499
"""For RUNS - 1 degrees of freedom."""


def simulate(seed, arrivals, service, servers=1, waiting=inf):
    """Ciw's record of each customer, in order of arrival."""
    ciw.seed(seed)
    simulation = ciw.Simulation(
        ciw.create_network(
            arrival_distributions=[arrivals],
            service_distributions=[service],
            number_of_servers=[servers],
            queue_capacities=[waiting],
        )
    )
    simulation.simulate_until_max_customers(CUSTOMERS + WARM_UP, method="Arrive")
    records = sorted(simulation.get_all_records(), key=lambda each: each.id_number)
    return records[WARM_UP:CUSTOMERS]


def within_interval(runs):
    """The 99 % confidence interval, which must be narrow enough to tell models apart."""
    half = STUDENT_99 * np.std(runs, ddof=1) / len(runs) ** 0.5
    assert half < 0.25 * np.mean(runs)
    return pytest.approx(np.mean(runs), abs=half)


@pytest.mark.parametrize(("servers", "variability"), [(1, 1), (3, 1), (1, 0.25), (3, 0.5)])
def test_waits_against_ciw(servers, variability):
    load = Load(0.6 * servers, 1, variability)
    arrivals = ciw.dists.Exponential(load.arrival_rate)
    service = ciw.dists.Gamma(1 / variability, variability)
    runs = [simulate(seed, arrivals, service, servers) for seed in range(RUNS)]
    waits = np.array([[each.waiting_time for each in run] for run in runs])
    times = waits + [[each.service_time for each in run] for run in runs]
    state = mmc(load, servers)
    assert state.mean_wait_s == within_interval(waits.mean(axis=1))
    assert state.p_wait == within_interval((waits > 0).mean(axis=1))
    assert state.wait_percentile(90) == within_interval(np.percentile(waits, 90, axis=1))
    assert through(load, servers).percentile(90) == within_interval(np.percentile(times, 90, 1))


def test_loss_against_ciw():
    arrivals, service = ciw.dists.Exponential(1.8), ciw.dists.Exponential(1)
    runs = [simulate(seed, arrivals, service, 2, waiting=3) for seed in range(RUNS)]
    lost = [np.mean([each.record_type == "rejection" for each in run]) for run in runs]
    assert mmck_loss(Load(1.8, 1), 2, 5) == within_interval(lost)


def test_rss_against_ciw():
    """One stream, dealt at random to three queues."""
    waits = []
    for seed in range(RUNS):
        ciw.seed(seed)
        simulation = ciw.Simulation(
            ciw.create_network(
                arrival_distributions=[ciw.dists.Exponential(1.5), None, None, None],
                service_distributions=[ciw.dists.Deterministic(0), *[ciw.dists.Exponential(1)] * 3],
                number_of_servers=[inf, 1, 1, 1],
                routing=[[0.0, 1 / 3, 1 / 3, 1 / 3], *[[0.0] * 4] * 3],
            )
        )
        simulation.simulate_until_max_customers(CUSTOMERS)
        waits.append(np.mean([x.waiting_time for x in simulation.get_all_records() if x.node > 1]))
    assert split_mm1(Load(1.5, 1), 3).mean_wait_s == within_interval(waits)


class SameGaps(ciw.dists.Distribution):
    """Ciw copies each distribution, and its Sequential holds an iterator that cannot be copied."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def sample(self, t=None, ind=None):
        return float(self.random.exponential(2))


def test_an_unequal_fork_against_ciw():
    """Ciw has no fork, so each branch is simulated with the same arrival times."""
    rates, last = (1.0, 1.2, 2.0), []
    for seed in range(RUNS):
        branches = (
            simulate(RUNS * n + seed, SameGaps(seed), ciw.dists.Exponential(rate))
            for n, rate in enumerate(rates)
        )
        times = [[each.exit_date - each.arrival_date for each in branch] for branch in branches]
        last.append(np.max(times, axis=0).mean())
    delays = [through(Load(0.5, rate), seed=n) for n, rate in enumerate(rates)]
    joined = delay.fork_join(delays, np.mean([0.5 / rate for rate in rates]))
    assert joined.mean == within_interval(last)
