"""One stack for the whole run: our driver, on two compute hosts.

With SFC_NFP_LAB=NAME the tests use the stack of `sfc-nfp lab openstack up --name NAME --hosts 2`.
"""

import os

import pytest

from sfc_nfp.lab.openstack.cloud import attach, control_of
from sfc_nfp.lab.openstack.cloud import cloud as own_cloud
from sfc_nfp.lab.openstack.site import Options
from sfc_nfp.lab.openstack.tenancy import Tenancy


@pytest.fixture(scope="session")
def cloud():
    name = os.environ.get("SFC_NFP_LAB")
    with attach(control_of(name)) if name else own_cloud(Options(hosts=2)) as made:
        yield made


@pytest.fixture(scope="module")
def tenancy(cloud):
    with Tenancy(cloud) as made:
        yield made
