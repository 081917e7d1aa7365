"""The manual's requests, and the command line through OpenDaylight."""

import re
import subprocess
from pathlib import Path

from observing import program, variant

from sfc_nfp.lab import supervised
from sfc_nfp.lab.odl import managed
from sfc_nfp.lab.odl.managed import PATIENCE

ROOT = Path(__file__).parents[2]


def command(odl, *words):
    words = supervised.command(odl.lab, *words, "--odl", odl.karaf.options.url)
    settings = (f"{key}={value}" for key, value in odl.environment.items())
    inside = "nsenter", f"--net={odl.karaf.namespace.path}", "env", *settings
    return subprocess.run([*inside, *words], capture_output=True, text=True, timeout=2 * PATIENCE)


def test_the_manuals_commands(odl, capfd):
    text = (ROOT / "docs/opendaylight.md").read_text()
    variant(odl.lab, "fw", "ids")
    script = "".join(re.findall(r"^```sh\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
    assert odl.shell(["timeout", str(2 * PATIENCE), "bash", "-ec", script]) == 0
    rest = capfd.readouterr().out
    for words in ("201", "ACTIVE", "200 OK", "mirrored", "verdict", "ids/rules:1", "400", "204"):
        assert f"`{words}`" in text
        assert words in rest
        rest = rest.partition(words)[2]
    odl.until("web", lambda status: not status)
    assert program(odl.lab.switch) == ([], [])


def test_the_commands(odl):
    chain = ROOT / "examples/tutorial/chain.yaml"
    done = command(odl, "apply", chain, "--switch", managed.SWITCH)
    assert (done.returncode, done.stdout) == (0, "web: ACTIVE\n"), done.stderr
    odl.until("web", lambda status: "counters" in status["switch"][0])
    done = command(odl, "status")
    assert re.search(r"On lab: ACTIVE, [\d,]+ flows", done.stdout), done.stderr
    done = command(odl, "apply", ROOT / "examples/edge/chain.yaml")
    assert done.returncode == 1
    assert re.match(r"edge: ERROR \(lab: .*office", done.stdout)
    assert command(odl, "delete", "web").stdout == "web: deleted\n"
    assert program(odl.lab.switch) == ([], [])
    done = command(odl, "status", "web")
    assert (done.returncode, done.stderr) == (2, "sfc-nfp: OpenDaylight has no chain web\n")
