"""The command as a whole: exit statuses, settings, printing, `plan` and `size`."""

import json
import os
import signal
import subprocess
import sys
from argparse import Namespace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from nfp_analyzer.errors import InputError
from sfc_nfp import settings
from sfc_nfp.cli import output
from sfc_nfp.cli.main import COMMANDS, main

COMMAND = [sys.executable, "-m", "sfc_nfp"]
CHAIN = """\
name: edge
functions:
  - {name: nat, kind: nat, service_rate: 100000}
  - {name: ips, kind: ips}
  - {name: probe, kind: probe, stateful: false, service_rate: 400000, best_effort: true}
"""


@pytest.fixture
def chain(tmp_path) -> str:
    (tmp_path / "chain.yaml").write_text(CHAIN)
    return str(tmp_path / "chain.yaml")


@pytest.fixture
def run(capsys):
    def run(*argv: str) -> str:
        assert main(argv) == 0
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name, capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main([name, "--help"])
    assert capsys.readouterr().out.startswith(f"usage: sfc-nfp {name}")


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        ("", "COMMAND"),
        ("plot", "invalid choice"),
        ("plan", "CHAIN"),
        ("plan gone.yaml", "gone.yaml"),
        ("plan x --format pdf", "invalid choice"),
        ("--config-file gone.conf plan x", "gone.conf"),
        ("plan x --config-file gone.conf", "gone.conf"),
        ("size --arrival-rate 1", "--service-rate"),
        ("size --arrival-rate 9 --service-rate 2 --servers 4", "at least 5 servers"),
    ],
)
def test_bad_usage_is_one_line_and_status_2(argv, cause, capsys):
    assert main(argv.split()) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err


def test_a_closed_pipe_is_silent(chain):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "plan", chain], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_unwinds_the_command(number, monkeypatch, capsys):
    unwound = []

    def interrupted(_args):
        try:
            signal.raise_signal(number)
        finally:
            unwound.append(True)

    monkeypatch.setattr("sfc_nfp.cli.size.run", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert main(["size"]) == 128 + number
    finally:
        signal.signal(signal.SIGINT, before)
    assert unwound
    assert capsys.readouterr().err == "sfc-nfp: interrupted\n"


def test_plan_imports_nothing_heavy(chain):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "sfc_nfp", "plan", chain],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "yaml" in imported
    assert not imported & {"numpy", "dpkt", "graphviz", "sfc_nfp.lab"}


def test_users_text_is_neither_markup_nor_control_codes(capsys):
    output.print_table(["[/b]"], [["[red]:smile:\x1b[2J"]], title="[link=x]")
    assert capsys.readouterr().out.split()[::3] == ["[link=x]", r"[red]:smile:\x1b[2J"]


def test_settings_from_flag_environment_and_file(tmp_path, monkeypatch):
    (tmp_path / "a.conf").write_text("[sfc_nfp]\nbridge = br-a\nhop_cost = 2e-5\novs_timeout = 3")
    monkeypatch.setenv("OS_SFC_NFP__OVS_TIMEOUT", "7")
    monkeypatch.setenv("OVS_RUNDIR", str(tmp_path))
    args = Namespace(config_file=[tmp_path / "a.conf"], bridge=None)
    loaded = settings.load(args)
    assert (loaded.bridge, loaded.ovs_timeout, loaded.ovs_rundir) == ("br-a", 7, tmp_path)
    assert loaded.host().hop_cost == 2e-5
    args.bridge = "br-b"
    assert settings.load(args).bridge == "br-b"


@pytest.mark.parametrize(
    "line", ["hop_cost = soon", "hop_cost =", "hop_cost = nan", "bridge = ../x"]
)
def test_a_bad_setting_is_named(tmp_path, line):
    (tmp_path / "a.conf").write_text(f"[sfc_nfp]\n{line}\n")
    with pytest.raises(InputError, match=line.split()[0]):
        settings.load(Namespace(config_file=[tmp_path / "a.conf"]))


def test_plan_as_json(run, chain):
    plan = json.loads(run("plan", chain, "--format", "json"))
    first = plan["classes"][0]
    assert first["direction"] == "forward"
    assert (first["stages"], first["mirrored"]) == ([["nat"], ["ips"]], ["probe"])
    assert first["offloaded"] == first["shortcut"] == first["skipped"] == []
    assert [reason["function"] for reason in first["reasons"]] == ["nat", "ips", "probe"]
    [pair] = (d for d in plan["dependencies"] if (d["first"], d["second"]) == ("nat", "ips"))
    assert "RAW" in pair["hazards"] and "nw_src" in pair["fields"]
    assert any("probe" in sentence for sentence in plan["gives_up"])


def test_plan_as_table_and_picture(run, chain):
    assert "nat → ips\n" in run("plan", chain)
    assert '"class1 ips" -> "class1 probe" [style=dashed]' in run("plan", chain, "--format", "dot")
    picture = ElementTree.fromstring(run("plan", chain, "--format", "svg"))
    assert {"nat", "ips", "probe", "gets a copy"} <= {node.text for node in picture.iter()}


def test_svg_without_graphviz(chain, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(Path(chain).parent))
    assert main(["plan", chain, "--format", "svg"]) == 2
    assert "Graphviz" in capsys.readouterr().err


def test_size_from_rates(run):
    argv = ["size", "--arrival-rate", "3", "--service-rate", "2", "--servers", "2"]
    sized = json.loads(run(*argv, "--format", "json"))
    assert (sized["servers"], sized["utilisation"], sized["ring_size"]) == (2, 0.75, 64)
    assert sized["p_wait"] == sized["mean_wait_s"] == pytest.approx(9 / 14)
    assert sized["rss"]["mean_wait_s"] == pytest.approx(1.5)
    assert "0.6429" in run(*argv)
    assert main([*argv, "--wait", "0.5"]) == 1


def test_size_ties_a_stateful_function_to_rss(run, chain):
    sized = json.loads(run("size", chain, "--arrival-rate", "190000", "--format", "json"))
    nat, probe = sized["functions"]
    assert (nat["dispatch"], nat["servers"], nat["settings"]["n_rxq"]) == ("rss", 4, 4)
    assert nat["settings"]["pmd-cpu-mask"] == "0x1e"
    assert nat["shared"]["servers"] == 3
    assert (probe["dispatch"], probe["servers"]) == ("shared", 1)
