"""The project as users install it, away from the checkout, still has all that `demo` needs."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command: str | Path, cwd: Path) -> str:
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory) -> Path:
    """The work tree as a repository of its own, so that uncommitted changes are tested too."""
    copy = tmp_path_factory.mktemp("repository")
    listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in run("git", "-c", "safe.directory=*", *listing, cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (("init",), ("add", "."), (*author, "commit", "--no-gpg-sign", "-m", "copy")):
        run("git", *command, cwd=copy)
    return copy


def files(folder: Path) -> dict[Path, bytes]:
    found = (path for name in ("sfc_nfp", "nfp_*") for path in folder.glob(f"{name}/**/*"))
    return {path.relative_to(folder): path.read_bytes() for path in found if path.is_file()}


def test_plan_and_demo(repository, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    pip = (sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python")
    run(*pip, "install", "--no-compile", f"git+{repository.as_uri()}", cwd=tmp_path)
    command = tmp_path / "venv/bin/sfc-nfp"

    [package] = tmp_path.glob("venv/lib/*/site-packages/sfc_nfp")
    for source_file in (repository / "dataplane/src").iterdir():
        assert (package / "dataplane/src" / source_file.name).is_file()
    # A wheel holds the very same files, so one demo stands for both.
    run(*pip, "wheel", "--no-deps", repository, cwd=tmp_path)
    [wheel] = tmp_path.glob("*.whl")
    shutil.unpack_archive(wheel, tmp_path / "wheel", "zip")
    assert files(tmp_path / "wheel") == files(package.parent)

    example = package / "examples/edge/chain.yaml"
    plan = json.loads(run(command, "plan", example, "--format", "json", cwd=tmp_path))
    assert plan["classes"][0]["mirrored"] == ["ids"]
    text = run(command, "demo", cwd=tmp_path)
    assert text.index("Chain edge") < text.index("serial ÷ parallel")
    assert text.count(" ok ") == 2
