"""`size CHAIN` with no switch, the choice of cores, and how calibration reads a burst."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from sfc_nfp import chainfile
from sfc_nfp.cli.main import main
from sfc_nfp.lab.bench.calibration import Passage, service_times
from sfc_nfp.sizing import cores, demand, needs
from sfc_nfp.sizing.needs import Queues, Targets

CHAIN = """\
name: c
ports: {ingress: left, egress: right}
functions:
  - name: ips
    kind: ips
    service_rate: 100000
    instances:
      - {ports: {ingress: a-in, egress: a-out}, weight: 3}
      - {ports: {ingress: b-in, egress: b-out}}
      - {ports: {ingress: c-in, egress: c-out}, standby: true}
  - {name: ids, kind: ids, service_rate: 100000, variability: 0, workers: 2,
     ports: {ingress: ids-in, egress: ids-out}}
"""


@pytest.fixture
def chain(tmp_path, monkeypatch):
    monkeypatch.setenv("OVS_RUNDIR", str(tmp_path))
    (tmp_path / "chain.yaml").write_text(CHAIN)
    return tmp_path / "chain.yaml"


@pytest.fixture
def size(chain, capsys):
    def run(*options):
        assert main(["size", str(chain), *map(str, options), "--format", "json"]) == 0
        out, err = capsys.readouterr()
        return json.loads(out), err

    return run


def test_latency_counts_weights_workers_and_variability(size):
    sized, _ = size("--arrival-rate", 100_000)
    # Three quarters meet an M/M/1 queue at 75 %, and the rest one at 25 %.
    ips = 15 + 0.75 * 40 + 0.25 * 40 / 3
    ids = 15 + 10 + 5  # M/D/1 at 50 %
    latency = sized["latency"]["as_it_is"]
    assert latency["serial"]["mean_s"] == pytest.approx((ips + ids) * 1e-6, rel=1e-9)
    assert latency["plan"]["mean_s"] == pytest.approx(ips * 1e-6, rel=1e-9)
    assert latency["plan"]["p50_s"] < latency["plan"]["mean_s"] < latency["plan"]["p99_s"]


def test_an_overloaded_function_is_told_the_workers_that_it_needs(size):
    sized, warnings = size("--arrival-rate", 180_000)
    assert [each["overloaded"] for each in sized["functions"]] == [True, False]
    assert "ips is overloaded" in warnings and "saturates at 133,333" in warnings
    assert "3 workers in each of its 2 instances where it has 1, or 4 instances" in warnings
    assert sized["latency"]["as_it_is"]["plan"] is None
    assert sized["latency"]["as_sized"]["plan"]["mean_s"] < 40e-6


@pytest.mark.parametrize(("best_effort", "paced"), [("false", True), ("true", False)])
def test_only_a_reader_behind_a_window_can_overload_the_plan(size, chain, best_effort, paced):
    reader = f"{{name: ids, kind: ids, service_rate: 1000, best_effort: {best_effort}}}"
    chain.write_text(f"{{name: c, functions: [{reader}]}}")
    latency = size("--arrival-rate", 2000)[0]["latency"]["as_it_is"]
    assert latency["serial"] is None
    assert (latency["plan"] is None) == paced


def test_the_rate_with_no_switch(size, chain):
    sized, warnings = size()
    assert (sized["arrival_rate_from"], round(sized["arrival_rate"])) == ("assumed", 106_667)
    assert "Open vSwitch is not running" in warnings
    chain.write_text(CHAIN + "arrival_rate: 5000\n")
    assert size()[0]["arrival_rate"] == 5000


def test_the_plot(size, tmp_path):
    size("--arrival-rate", 180_000, "--plot", tmp_path / "plot.svg")
    texts = {each.text for each in ElementTree.parse(tmp_path / "plot.svg").iter()}
    assert {"serial, mean", "plan, 99th percentile", "as it is", "as sized"} <= texts


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--plot plot.txt", "must end in"),
        ("--plot /no/such/folder/plot.svg", "folder that exists"),
        ("--arrival-rate nan", "above 0"),
        ("--interval 1e9", "up to 3600"),
        ("--shrink", "needs --apply"),
        ("--variability 2", "with a chain file"),
        ("--apply --arrival-rate 5", "not running"),
        ("--arrival-rate 1e14", "chain.yaml:4: ips"),
    ],
)
def test_bad_options(chain, capsys, options, words):
    assert main(["size", str(chain), *options.split()]) == 2
    out, err = capsys.readouterr()
    assert not out and words in err and err.count("\n") == 1


def test_what_each_port_needs(chain):
    wanted = demand.decode(demand.encode(chainfile.load(chain)))
    assert wanted == demand.of(chainfile.load(chain))
    found = [needs.need(each, needs.load_of(each, 180_000), Targets()) for each in wanted.stations]
    ports = needs.by_port(found, wanted.ends)
    assert ports["a-in"] == ports["c-out"] == Queues(3, 32)
    assert ports["ids-in"] == Queues(3, 1024)
    assert ports["left"] == ports["right"] == Queues(6, 32)


def test_apply_pays_nothing_for_a_chain_without_an_arrival_rate(chain):
    script = (
        "import pathlib, sys; from sfc_nfp import chainfile, sizing;"
        "assert sizing.set_up_ports(None, chainfile.load(pathlib.Path(sys.argv[1])), (), 2) == [];"
        "assert 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, chain], check=True)


@pytest.mark.parametrize(
    ("count", "present", "nodes", "chosen"),
    [
        (1, [], [0], {1}),
        (2, [], [1], {2, 3}),
        (3, [], [1], {2, 3, 6}),
        (2, [], [0, 1], {1, 2}),
        (2, [7], [1], {2, 7}),
        (1, [5, 6], [1], {6}),
        (7, [], [0], {1, 2, 3, 4, 5, 6, 7}),
        (9, [], [0], set(range(8))),
    ],
)
def test_cores(tmp_path, count, present, nodes, chosen):
    """Two nodes of two cores, with two hardware threads each."""
    (tmp_path / "online").write_text("0-3,4-7\n")
    for number in range(8):
        (tmp_path / f"cpu{number}/node{number % 4 // 2}").mkdir(parents=True)
        (tmp_path / f"cpu{number}/topology").mkdir()
        siblings = f"{number % 4},{number % 4 + 4}\n"
        (tmp_path / f"cpu{number}/topology/thread_siblings_list").write_text(siblings)
    assert cores.place(count, present, nodes, cores.topology(tmp_path)) == chosen


def test_service_times_leave_out_the_wait_and_the_waking():
    queued = [Passage(0, 1, 50), Passage(0, 2, 57), Passage(0, 3, 60), Passage(0, 70, 99)]
    assert service_times(queued) == [7, 3]
    in_the_kernel = [Passage(0, 0, 9), Passage(0, 10, 12), Passage(0, 20, 23)]
    assert service_times(in_the_kernel) == [2, 3]
