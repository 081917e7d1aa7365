"""Pings through a chain of one router. A reply that took the chain has lost one hop."""

import re
from ipaddress import ip_network

from tempest import config
from tempest.lib import decorators
from tempest.lib.common.utils import test_utils
from tempest.scenario import manager

from nfp_tempest.scenario import guests
from nfp_tempest.tenant import CHAINS, CLASSIFIERS, PLANS, PROFILES, Resource, Tenant

CONF = config.CONF
DIRECT, STEERED, DROPPED = 64, 63, None
NO_PINGS = "*filter\n:FORWARD ACCEPT [0:0]\n-A FORWARD -p icmp -j DROP\nCOMMIT\n"


class TrafficTest(manager.NetworkScenarioTest):
    @classmethod
    def skip_checks(cls) -> None:
        super().skip_checks()
        if not CONF.service_available.sfc_nfp:
            raise cls.skipException("networking-sfc does not run the nfp driver")

    def setUp(self) -> None:
        super().setUp()
        self.tenant = Tenant(self.os_primary, self.os_admin, self.addCleanup)
        network = self.tenant.network(4, 6)
        self.client, self.server = (guests.boot(self, self.tenant, network) for _ in range(2))
        self.router = guests.boot(self, self.tenant, network, sides=2)
        guests.wait_active(self.tenant, network)
        self.group = self.tenant.group(*self.router.ports)

    def chain(self, *versions: int) -> Resource:
        classifiers = [
            self.tenant.create(
                CLASSIFIERS,
                ethertype=f"IPv{version}",
                logical_source_port=self.client.ports[0]["id"],
                logical_destination_port=self.server.ports[0]["id"],
                source_ip_prefix=str(ip_network(self.client.address(version))),
                destination_ip_prefix=str(ip_network(self.server.address(version))),
            )["id"]
            for version in versions
        ]
        chain = self.tenant.create(
            CHAINS,
            port_pair_groups=[self.group["id"]],
            flow_classifiers=classifiers,
            chain_parameters={"symmetric": True},
        )
        self.tenant.wait_for_plan(chain)
        return chain

    def ping(self, version: int = 4) -> int | None:
        said = self.client.run(f"ping -{version} -c1 -W1 {self.server.address(version)} || true")
        found = re.search(r"ttl=(\d+)", said)
        return int(found[1]) if found else None

    def expect(self, ttl: int, version: int = 4) -> None:
        reached = test_utils.call_until_true(lambda: self.ping(version) == ttl, 60, 0.1)
        self.assertTrue(reached, f"the reply's TTL is {self.ping(version)}, not {ttl}")

    def forwarded(self) -> int:
        names, values = (
            line.split() for line in self.router.run("grep ^Ip: /proc/net/snmp").splitlines()
        )
        return int(values[names.index("ForwDatagrams")])

    @decorators.idempotent_id("1379c792-4db5-443d-a5ba-631ca21261c4")
    def test_a_chain_steers_both_families_until_it_is_deleted(self) -> None:
        self.expect(DIRECT)
        chain = self.chain(4, 6)
        self.expect(STEERED)
        self.expect(STEERED, 6)
        self.router.run("echo 0 >/proc/sys/net/ipv4/ip_forward")
        self.assertEqual(DROPPED, self.ping())
        self.tenant.delete(CHAINS, chain)
        self.expect(DIRECT)
        self.expect(DIRECT, 6)

    @decorators.idempotent_id("b4b2626d-ac28-46f1-8362-d582a9a4bcd7")
    def test_the_switch_runs_an_authoritative_profile(self) -> None:
        def visits_router() -> bool:
            before = self.forwarded()
            self.expect(STEERED)
            return self.forwarded() > before

        sides = {"ingress": {"address": "neutron"}, "egress": {"address": "neutron"}}
        profile = self.tenant.profile(
            self.group, as_admin=True, authoritative=True, settings={"interfaces": sides}
        )
        chain = self.chain(4)
        self.assertTrue(test_utils.call_until_true(lambda: not visits_router(), 60, 0.1))
        self.tenant.update(PLANS, chain, moves=[])
        self.assertTrue(test_utils.call_until_true(visits_router, 60, 0.1))
        self.tenant.update(PLANS, chain, moves=["offload"])
        admin = Tenant(self.os_admin, self.os_admin, self.addCleanup)
        admin.update(PROFILES, profile, files={"fw.rules": NO_PINGS})
        self.tenant.wait_for_plan(chain)
        self.assertEqual(DROPPED, self.ping())
