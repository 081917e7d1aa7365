"""One stack for the whole run: our driver, on two compute hosts.

With SFC_NFP_LAB=NAME the tests use the stack of `sfc-nfp lab openstack up --name NAME --hosts 2`.
Leave out the files of `LAST` to keep it as it is.
"""

import os
import re

import pytest
import sqlalchemy as sa

from sfc_nfp.lab.openstack import keeper
from sfc_nfp.lab.openstack.cloud import attach, control_of
from sfc_nfp.lab.openstack.site import Options
from sfc_nfp.lab.openstack.tenancy import Tenancy

LAST = ("test_odl.py", "test_move.py", "test_agent_bench.py", "test_lab_command.py")
"""Each changes the driver, and the benchmark needs the stock one. The last ends the stack."""


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: LAST.index(item.path.name) if item.path.name in LAST else -1)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """The logs go with the stack, so a failure brings along their last complaints."""
    report = yield
    if report.failed and (stack := item.funcargs.get("cloud")):
        for log in sorted(stack.site.folder.glob("*.log")):
            lines = log.read_text(errors="replace").splitlines()
            complaints = [each[:400] for each in lines if re.search(" (WARNING|ERROR) ", each)]
            if complaints:
                report.sections.append((log.name, "\n".join(complaints[-25:])))
    return report


@pytest.fixture(scope="session")
def lab_name():
    if name := os.environ.get("SFC_NFP_LAB"):
        yield name
        return
    name = f"test-{os.getpid()}"
    process = keeper.launch(control_of(name), Options(hosts=2), print, tied=True)
    yield name
    process.terminate()
    process.wait()


@pytest.fixture(scope="session")
def cloud(lab_name):
    with attach(control_of(lab_name)) as made:
        yield made


@pytest.fixture(scope="session")
def connect(cloud):
    """To one of MariaDB's databases."""

    def to(name):
        url = f"mysql+pymysql://root@/{name}?unix_socket={cloud.site.folder}/mariadb.sock"
        return sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT").connect()

    return to


@pytest.fixture(scope="module")
def database(connect):
    with connect("neutron") as connection:
        yield connection


@pytest.fixture(scope="module")
def tenancy(cloud):
    with Tenancy(cloud) as made:
        yield made
