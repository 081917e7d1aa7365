"""One seeded run of a target under atheris."""

import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path


def fuzz(folder: Path, target: str, seeds: Iterable[str], runs: int, *arguments: str) -> None:
    runs = int(os.environ.get("SFC_NFP_FUZZ_RUNS", runs))
    (folder / "seeds").mkdir()
    for number, text in enumerate(seeds):
        (folder / "seeds" / str(number)).write_text(text)
    command = [sys.executable, Path(__file__).with_name(target), *arguments]
    options = [f"-runs={runs}", "-seed=1", "-timeout=60", "seeds"]
    done = subprocess.run(
        command + options, cwd=folder, capture_output=True, text=True, errors="replace"
    )
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    assert f"Done {runs} runs" in done.stderr
