"""The guides' commands, typed as they stand, print what their text says in backquotes."""

import os
import re
import subprocess
import sys
from pathlib import Path

from sfc_nfp.lab.vswitch import SwitchOptions, vswitch
from sfc_nfp.plugin import build, control

ROOT = Path(__file__).parents[2]
SAYS = (
    *("mirror", "shadowed", "No difference from the serial chain", "200 OK", "visited"),
    *("offloaded", "timed out: 28", "back to version 1"),
)


def read(page):
    text = (ROOT / "docs" / page).read_text()
    return text, "".join(re.findall(r"^```sh\n(.*?)^```", text, re.DOTALL | re.MULTILINE))


def shell(*words, status=0, **environment):
    done = subprocess.run(
        ["bash", "-ec", *words],
        cwd=ROOT,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


def assert_says(text, output, sayings):
    rest = output
    for words in sayings:
        assert f"`{words}`" in text
        assert words in rest, output
        rest = rest.partition(words)[2]


def test_the_tutorial(tmp_path):
    text, script = read("tutorial.md")
    outer, opening, inner = script.replace("sudo ", "").partition("lab shell chain.yaml")
    output = shell(f'{outer}{opening} -- bash -ec "$0"', inner, TMPDIR=str(tmp_path.parent))
    assert_says(text, output, SAYS)


def test_your_own_switch(tmp_path):
    text, script = read("standalone.md")
    setting_up, rest = script.split("systemctl restart openvswitch-switch")
    using, deleting, removing = rest.partition("sfc-nfp delete")
    with vswitch(SwitchOptions(plugin=False)) as stock:
        host = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "OVS_RUNDIR": str(stock.folder),
            "OS_SFC_NFP__STATE_PATH": str(tmp_path),
        }
        shell(setting_up.replace("/run/vhost", str(tmp_path)), **host)
        stock.restart()
        assert_says(text, shell(using, **host), ("answers", "active"))
        assert "web uses the plug-in" in shell("sfc-nfp plugin uninstall", status=2, **host)
        shell(deleting + removing, **host)
        stock.restart()
        assert "has no port" in control.obstacle(stock.switch)
        assert build.LIBRARY not in Path(f"/proc/{stock.daemon.process.pid}/maps").read_text()
