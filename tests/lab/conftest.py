"""Fixtures for the tests that need root and the real switch, kernel and IDS."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from textwrap import dedent
from typing import Any

import pytest

from sfc_nfp import chainfile
from sfc_nfp.chain import Chain
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.vswitch import VSwitch, vswitch


@pytest.fixture(autouse=True)
def _private_history(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    monkeypatch.setenv("OS_SFC_NFP__STATE_PATH", str(tmp_path / "state"))


@pytest.fixture(scope="session")
def examples() -> Path:
    return Path(__file__).parents[2] / "examples"


@pytest.fixture
def write_chain(tmp_path: Path) -> Callable[..., Chain]:
    """`write_chain(yaml, {"fw.rules": text})` saves the files, dedented, and loads the chain."""

    def write(text: str, files: dict[str, str] | None = None) -> Chain:
        for name, content in {"chain.yaml": text, **(files or {})}.items():
            (tmp_path / name).write_text(dedent(content).lstrip("\n"))
        return chainfile.load(tmp_path / "chain.yaml")

    return write


@pytest.fixture
def start_lab() -> Iterator[Callable[..., Lab]]:
    """Takes the arguments of `Lab`. The lab runs, with no chain applied, until the test ends."""
    with ExitStack() as stack:

        def start(chain: Chain, *arguments: Any, **options: Any) -> Lab:
            return stack.enter_context(Lab(chain, *arguments, **options))

        yield start


@pytest.fixture(scope="module")
def edge_lab(examples: Path) -> Iterator[Lab]:
    """The NAT, firewall and IDS example, shared by a module's tests: `apply` and `reset` it."""
    with Lab(chainfile.load(examples / "edge/chain.yaml")) as lab:
        yield lab


@pytest.fixture
def bare_switch() -> Iterator[VSwitch]:
    with vswitch() as running:
        yield running
