"""The completion script, run by a real bash."""

import subprocess

import pytest

from sfc_nfp.cli.main import main

PRESS_TAB = """
source ./script
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
"$(complete -p sfc-nfp | sed 's/.*-F \\([^ ]*\\).*/\\1/')" 2>/dev/null
printf '%s\\n' "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ro", ["rollback"]),
        ("apply --dr", ["--dry-run"]),
        ("plan --format j", ["json"]),
        ("bench lat", ["latency"]),
        ("lab openstack up --ho", ["--hosts"]),
        ("plan ed", ["edge.yaml"]),
    ],
)
def test_bash_completes(typed, offered, tmp_path, capsys):
    assert main(["completion", "bash"]) == 0
    (tmp_path / "script").write_text(capsys.readouterr().out)
    (tmp_path / "edge.yaml").touch()
    command = ["bash", "-c", PRESS_TAB, "bash", "sfc-nfp", *typed.split()]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).split() == offered
