"""A project with a function's ports and a client's, which no machine is plugged into."""

import uuid

from tempest import config, test

from nfp_tempest.tenant import CHAINS, CLASSIFIERS, Resource, Tenant

CONF = config.CONF


class ApiTest(test.BaseTestCase):
    credentials = ("primary", "alt", "admin")

    @classmethod
    def skip_checks(cls) -> None:
        super().skip_checks()
        if not (CONF.service_available.neutron and CONF.service_available.sfc_nfp):
            raise cls.skipException("networking-sfc does not run the nfp driver")

    @classmethod
    def setup_credentials(cls) -> None:
        cls.set_network_resources()
        super().setup_credentials()

    @classmethod
    def resource_setup(cls) -> None:
        super().resource_setup()
        owner = Tenant(cls.os_primary, cls.os_admin, cls.addClassResourceCleanup)
        cls.network, device = owner.network(), str(uuid.uuid4())
        cls.source = owner.bound_port(cls.network)
        cls.ingress, cls.egress = (owner.bound_port(cls.network, device) for _ in range(2))
        cls.group = owner.group(cls.ingress, cls.egress)
        cls.classifier = owner.create(CLASSIFIERS, logical_source_port=cls.source["id"])

    def setUp(self) -> None:
        super().setUp()
        self.owner, self.other, self.admin = (
            Tenant(each, self.os_admin, self.addCleanup)
            for each in (self.os_primary, self.os_alt, self.os_admin)
        )

    def chain(self) -> Resource:
        return self.owner.create(
            CHAINS,
            name="chain",
            port_pair_groups=[self.group["id"]],
            flow_classifiers=[self.classifier["id"]],
        )
