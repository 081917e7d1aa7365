"""A plug-in that does not fit the switch, as after an upgrade, must not keep it from starting."""

import shutil
import subprocess
import tempfile
from importlib import resources
from pathlib import Path

import pytest

from sfc_nfp.lab.vswitch import SwitchOptions, vswitch
from sfc_nfp.plugin import build, control


def for_another_release(library):
    (library.parent / "rte_build_config.h").write_text(
        "#define RTE_VER_YEAR 21\n#define RTE_VER_MONTH 11\n"
    )
    source = str(resources.files("sfc_nfp.dataplane") / "src/entry.c")
    flags = "-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{library.parent}"
    subprocess.run(["cc", *flags, "-o", library, source], check=True)
    return "needs the shared libraries of DPDK 21.11"


def with_a_library_gone(library):
    for each in library.parent.glob("*.so"):
        each.write_bytes(each.read_bytes().replace(b"librte_ring.so", b"librte_gone.so"))
    return "librte_gone.so"


@pytest.mark.parametrize("spoil", [for_another_release, with_a_library_gone])
def test_the_switch_starts_without_it(spoil):
    built = build.build()
    # DPDK loads nothing from under /tmp.
    with tempfile.TemporaryDirectory(dir=built.parents[1]) as folder:
        library = shutil.copytree(built.parent, Path(folder, "copy")) / build.LIBRARY
        cause = spoil(library)
        with vswitch(SwitchOptions(library=library)) as running:
            assert "does not answer" in control.obstacle(running.switch)
            assert cause in running.daemon.output()
