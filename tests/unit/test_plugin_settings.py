"""The plug-in's gate numbers and switch settings, which need no switch."""

import shlex
from pathlib import Path

import pytest

from nfp_analyzer.errors import InputError
from sfc_nfp.plugin import apps, build, install
from sfc_nfp.plugin.apps import Branch, Join, Reassembly, Window

LIBRARY = Path("/opt/a folder/new") / build.LIBRARY


def test_every_gate_has_a_tag_of_its_own() -> None:
    tags = {apps.vlan_tci(gate) for gate in range(2 * apps.OUTPUT)}
    assert tags == {tci for tci in range(1 << 16) if tci & 0x1000}


def gates(app: apps.App) -> tuple[list[int], list[int]]:
    if isinstance(app, Window):
        return (
            [app.forward_in, app.reverse_in, app.from_reader_egress, app.from_reader_ingress],
            [app.forward_out, app.reverse_out, app.to_reader_ingress, app.to_reader_egress],
        )
    if isinstance(app, Reassembly):
        return (
            [app.fragment, app.resume_onward, app.resume_to_function],
            [app.proxy, app.onward, app.to_function],
        )
    branches = range(len(app.branches))
    return (
        [app.fork, *map(app.from_branch, branches), *map(app.restore_in, branches)],
        [app.release, *map(app.to_branch, branches), *map(app.restore_out, branches)],
    )


@pytest.mark.parametrize(
    "app", [Window(base=4094), Reassembly(base=20), Join(base=8190, branches=(Branch(),) * 8)]
)
def test_an_apps_gates_fill_its_block(app: apps.App) -> None:
    inputs, outputs = gates(app)
    block = range(app.base, app.base + app.gate_count)
    assert sorted(inputs) == list(block)
    assert sorted(outputs) == [apps.OUTPUT + gate for gate in block]


def test_a_join_forks_only_if_each_router_can_be_addressed() -> None:
    unknown, known = Branch(routed=True), Branch(routed=True, macs=("02:00:00:00:00:01",) * 2)
    assert Join(branches=(unknown, Branch())).forks
    assert Join(branches=(known, Branch(), unknown)).forks
    assert not Join(branches=(unknown, Branch(), known)).forks


def test_install_replaces_its_own_library_and_keeps_the_rest() -> None:
    existing = f"-d /opt/other.so -d /opt/old/{build.LIBRARY} --log-level 'pmd.*:debug'"
    extra = install.eal_arguments(LIBRARY, existing)
    words = ["-d", "/opt/other.so", "--log-level", "pmd.*:debug", "-d", str(LIBRARY)]
    assert shlex.split(extra) == words
    assert install.eal_arguments(LIBRARY, extra) == extra
    assert shlex.split(install.eal_arguments(None, extra)) == words[:-2]


@pytest.mark.parametrize("mtu", [0, 9691])
def test_an_mtu_that_the_ring_cannot_carry_is_refused(mtu: int) -> None:
    with pytest.raises(InputError, match="68 to 9690"):
        install.port_commands("br0", mtu)
