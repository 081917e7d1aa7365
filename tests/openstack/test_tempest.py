"""The upstream SFC API tests and our own tempest plug-in, side by side."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

UPSTREAM = "neutron_tempest_plugin.sfc.tests.api"
SUITES = {
    f"{UPSTREAM}.test_sfc_extensions": 17,
    f"{UPSTREAM}.test_flowclassifier_extensions": 4,
    "nfp_tempest.api.test_resources": 12,
    "nfp_tempest.scenario.test_traffic": 2,
}


@pytest.fixture(scope="module")
def reports(cloud):
    def run(suite):
        tempest = cloud.popen(
            *("python", "-m", "unittest", suite),
            host="compute1",
            cwd=cloud.scratch,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        return tempest.communicate(timeout=900)[0]

    with ThreadPoolExecutor(len(SUITES)) as pool:
        return dict(zip(SUITES, pool.map(run, SUITES), strict=True))


@pytest.mark.parametrize("suite", SUITES)
def test_every_test_passes_and_none_is_skipped(reports, suite):
    assert re.search(rf"^Ran {SUITES[suite]} tests in .*\n\nOK$", reports[suite], re.M), reports[
        suite
    ]


def test_tempest_finds_the_plugin():
    from tempest.test_discover.plugins import TempestTestPluginManager

    folder, _ = TempestTestPluginManager().get_plugin_load_tests_tuple()["sfc_nfp"]
    assert folder.endswith("nfp_tempest")
