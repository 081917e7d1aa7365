"""The tutorial's commands, typed as they stand, print what its text says in backquotes."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
SAYS = (
    *("mirror", "shadowed", "No difference from the serial chain", "200 OK", "visited"),
    *("offloaded", "timed out: 28", "back to version 1"),
)


def test_the_tutorial(tmp_path):
    text = (ROOT / "docs/tutorial.md").read_text()
    script = "".join(re.findall(r"^```sh\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
    outer, opening, inner = script.replace("sudo ", "").partition("lab shell chain.yaml")
    done = subprocess.run(
        ["bash", "-ec", f'{outer}{opening} -- bash -ec "$0"', inner],
        cwd=ROOT,
        env={**os.environ, "TMPDIR": str(tmp_path.parent)},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    rest = done.stdout
    for words in SAYS:
        assert f"`{words}`" in text
        assert words in rest, done.stdout
        rest = rest.partition(words)[2]
