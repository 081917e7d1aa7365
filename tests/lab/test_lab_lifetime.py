"""The lab leaves nothing behind, touches nothing of the host's, and says what it lacks."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from nfp_analyzer.errors import InputError
from sfc_nfp.lab.namespace import LabError, Namespace

PROGRAM = """
import sys
from pathlib import Path
from sfc_nfp import chainfile
from sfc_nfp.lab.lab import Lab

with Lab(chainfile.load(Path(sys.argv[1])), progress=lambda text: print(text, flush=True)) as lab:
    print("running", flush=True)
    input()
    raise RuntimeError("planted")
"""


def processes_with(marker: Path) -> list[str]:
    """Every process of a lab inherits its TMPDIR."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if f"TMPDIR={marker}\0".encode() in (entry / "environ").read_bytes():
                found.append((entry / "comm").read_text().strip())
        except OSError:
            continue
    return found


@pytest.mark.parametrize(
    ("moment", "number"),
    [
        ("running", None),
        ("running", signal.SIGINT),
        ("starting S", signal.SIGINT),
        ("running", signal.SIGTERM),
        ("running", signal.SIGKILL),
    ],
    ids=["an error", "Ctrl-C", "Ctrl-C during start", "SIGTERM", "SIGKILL"],
)
def test_nothing_is_left(
    moment: str, number: signal.Signals | None, examples: Path, tmp_path: Path
) -> None:
    devices = socket.if_nameindex()
    with subprocess.Popen(
        [sys.executable, "-c", PROGRAM, examples / "edge/chain.yaml"],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        # A shell starts background jobs with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as owner:
        assert owner.stdin and owner.stdout
        assert any(line.startswith(moment) for line in owner.stdout)
        assert "ovs-vswitchd" in processes_with(tmp_path) and any(tmp_path.iterdir())
        assert socket.if_nameindex() == devices
        if number:
            owner.send_signal(number)
        else:
            print(file=owner.stdin, flush=True)
        assert owner.wait(30) != 0
    deadline = time.monotonic() + (10 if number == signal.SIGKILL else 0)
    while processes_with(tmp_path) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert processes_with(tmp_path) == []
    assert list(tmp_path.iterdir()) == []


def test_closing_ends_a_process_that_detached_itself(tmp_path: Path) -> None:
    with Namespace("test") as namespace:
        script = "setsid sleep 60 >/dev/null 2>&1 &"
        namespace.run("sh", "-c", script, env={"TMPDIR": str(tmp_path)})
        assert processes_with(tmp_path)
    time.sleep(0.2)
    assert processes_with(tmp_path) == []


def test_namespaces_are_apart_from_each_other_and_the_host() -> None:
    with Namespace("one") as one, Namespace("two") as two:
        one.ip(["link add only-here type veth peer name and-here"])
        assert "only-here" in one.run("ip", "link")
        assert "only-here" not in two.run("ip", "link")
        assert "only-here" not in dict(socket.if_nameindex()).values()
        assert two.run("ip", "route", "show", "table", "all") == ""


def test_a_failing_or_missing_program_is_one_error(tmp_path: Path) -> None:
    with Namespace("test") as namespace:
        with pytest.raises(InputError, match="needs the program no-such-program"):
            namespace.run("no-such-program")
        with pytest.raises(LabError, match=r"ip in the lab's test failed: .*nothing"):
            namespace.ip(["link set dev nothing up"])
        with pytest.raises(LabError, match="did not end within"):
            namespace.run("sleep", "10", timeout=0.1)
        daemon = namespace.spawn("sh", "-c", "echo why; exit 3", log=tmp_path / "log")
        with pytest.raises(LabError, match="ended with status 3: why"):
            daemon.wait_until(lambda: False)


def test_without_privilege_verify_says_so(examples: Path) -> None:
    command = [sys.executable, "-m", "sfc_nfp", "verify", str(examples / "edge/chain.yaml")]
    done = subprocess.run(
        ["setpriv", "--bounding-set", "-sys_admin,-net_admin", *command],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert "the lab needs root" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
