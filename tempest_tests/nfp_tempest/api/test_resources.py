"""VNF profiles and port chain plans, as their owner and other projects meet them."""

from typing import Any

from tempest.lib import decorators, exceptions

from nfp_tempest.api.base import ApiTest
from nfp_tempest.tenant import (
    ACCEPT_ALL,
    CHAINS,
    CLASSIFIERS,
    GROUPS,
    PAIRS,
    PLANS,
    PROFILES,
)

DROP_ALL = ACCEPT_ALL.replace("ACCEPT", "DROP")
REFUSED = (exceptions.NotFound, exceptions.Forbidden, exceptions.BadRequest)


class ResourceTest(ApiTest):
    def refused(self, text: str, rules: str = ACCEPT_ALL, **fields: object) -> None:
        error = self.assertRaises(
            exceptions.BadRequest, self.owner.profile, self.group, rules, **fields
        )
        self.assertIn(text, str(error))
        self.assertEqual([], self.owner.list(PROFILES))

    @decorators.idempotent_id("571f096f-157c-47bf-b15d-63ce7d1afaa3")
    def test_profile_lifecycle(self) -> None:
        profile = self.owner.profile(self.group, name="first")
        shown = self.owner.show(PROFILES, profile, fields="files")
        self.assertEqual({"fw.rules": ACCEPT_ALL}, shown["files"])
        self.assertFalse(profile["authoritative"])
        changed = self.owner.update(PROFILES, profile, name="second", files={"fw.rules": DROP_ALL})
        self.assertNotEqual(profile["file_digests"], changed["file_digests"])
        self.assertEqual([], self.owner.list(PROFILES, name="first"))
        self.assertEqual(1, len(self.owner.list(PROFILES, name="second")))
        self.owner.delete(PROFILES, profile)
        self.assertRaises(exceptions.NotFound, self.owner.show, PROFILES, profile)

    @decorators.idempotent_id("853900ea-389f-4cf6-be6c-b4f6d210d995")
    def test_profiles_are_paged_and_sorted(self) -> None:
        for name in "bca":
            group = self.owner.create(GROUPS, port_pairs=[])
            self.owner.create(PROFILES, name=name, port_pair_group_id=group["id"], kind="ids")
        order = {"sort_key": "name", "sort_dir": "asc", "limit": 2}
        first = self.owner.list(PROFILES, **order)
        rest = self.owner.list(PROFILES, marker=first[-1]["id"], **order)
        self.assertEqual([["a", "b"], ["c"]], [[p["name"] for p in page] for page in (first, rest)])

    @decorators.idempotent_id("a06efc42-4b3f-48a0-a6a9-ec893dd3ab55")
    def test_a_chain_has_a_plan_for_as_long_as_it_lives(self) -> None:
        chain = self.chain()
        self.assertEqual([chain["id"]], [each["id"] for each in self.owner.list(PLANS)])
        self.owner.update(PLANS, chain, moves=["mirror", "skip"])
        self.assertCountEqual(["mirror", "skip"], self.owner.show(PLANS, chain)["moves"])
        self.owner.delete(CHAINS, chain)
        self.assertRaises(exceptions.NotFound, self.owner.show, PLANS, chain)

    @decorators.attr(type="negative")
    @decorators.idempotent_id("aff4763f-6c92-4f8e-aa16-0d5869eace27")
    def test_a_damaged_rule_file_is_refused_with_its_line(self) -> None:
        self.refused(
            "fw.rules:3", ACCEPT_ALL.replace("COMMIT", "-A FORWARD -s 10.0.0.300 -j DROP\nCOMMIT")
        )

    @decorators.attr(type="negative")
    @decorators.idempotent_id("135b37f0-c528-459c-a133-c5d154180d17")
    def test_a_profile_names_no_command_and_no_path(self) -> None:
        self.refused("never accepted", settings={"refresh": {"command": ["true"]}})
        self.refused("never accepted", settings={"log": "fw.log"})
        self.refused("not among the function's files", settings={"rules": ["absent.rules"]})

    @decorators.attr(type="negative")
    @decorators.idempotent_id("665455b4-f39d-4bd4-8f70-d469e0bb08a0")
    def test_a_group_has_one_profile(self) -> None:
        self.owner.profile(self.group)
        self.assertRaises(exceptions.Conflict, self.owner.profile, self.group)

    @decorators.attr(type="negative")
    @decorators.idempotent_id("02cdf25b-bfe9-463f-8bfd-bc6f12751a82")
    def test_the_quota_holds(self) -> None:
        quotas = self.os_admin.network_quotas_client
        quotas.update_quotas(self.owner.id, vnf_profile=0)
        self.addCleanup(quotas.reset_quotas, self.owner.id)
        self.assertRaises(exceptions.Conflict, self.owner.profile, self.group)

    @decorators.attr(type="negative")
    @decorators.idempotent_id("35e8add4-04c9-4cde-b094-71cd9e2ac9f3")
    def test_only_an_admin_vouches_for_rules(self) -> None:
        self.assertRaises(exceptions.Forbidden, self.owner.profile, self.group, authoritative=True)
        profile = self.owner.profile(self.group)
        self.admin.update(PROFILES, profile, authoritative=True)
        files = {"fw.rules": DROP_ALL}
        self.assertRaises(exceptions.Forbidden, self.owner.update, PROFILES, profile, files=files)

    @decorators.attr(type="negative")
    @decorators.idempotent_id("001ba7b9-b919-44bb-bb1e-93e70356f188")
    def test_an_unknown_move_is_refused(self) -> None:
        chain = self.chain()
        self.assertRaises(exceptions.BadRequest, self.owner.update, PLANS, chain, moves=["fly"])

    @decorators.attr(type="negative")
    @decorators.idempotent_id("ff769de7-33d0-444f-83d1-8d233537f15d")
    def test_a_port_in_use_cannot_be_deleted(self) -> None:
        for port in (self.ingress, self.source):
            self.assertRaises(exceptions.Conflict, self.admin.delete, "ports", port)

    @decorators.attr(type="negative")
    @decorators.idempotent_id("62699450-04db-48c0-ae31-451194bd121b")
    def test_another_project_sees_and_changes_nothing(self) -> None:
        for collection, resource, change in (
            (PROFILES, self.owner.profile(self.group), {"name": "taken"}),
            (PLANS, self.chain(), {"moves": []}),
        ):
            self.assertEqual([], self.other.list(collection))
            self.assertRaises(exceptions.NotFound, self.other.show, collection, resource)
            self.assertRaises(
                exceptions.NotFound, self.other.update, collection, resource, **change
            )

    @decorators.attr(type="negative")
    @decorators.idempotent_id("72a21a75-72ec-47cf-886d-d83930687b91")
    def test_another_project_builds_on_nothing_of_ours(self) -> None:
        own_group = self.other.create(GROUPS, port_pairs=[])["id"]
        attempts: list[tuple[str, dict[str, Any]]] = [
            (CLASSIFIERS, {"logical_source_port": self.egress["id"]}),
            (PAIRS, {"ingress": self.source["id"], "egress": self.source["id"]}),
            (PROFILES, {"port_pair_group_id": self.group["id"]}),
            (CHAINS, {"port_pair_groups": [self.group["id"]]}),
            (
                CHAINS,
                {"port_pair_groups": [own_group], "flow_classifiers": [self.classifier["id"]]},
            ),
        ]
        for collection, fields in attempts:
            self.assertRaises(REFUSED, self.other.create, collection, **fields)
