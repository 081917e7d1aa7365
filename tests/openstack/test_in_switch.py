"""Functions inside the switch, as profiles of groups that have no port pairs."""

import json
import socket

import pytest
from oslo_config import cfg

from sfc_nfp import chainfile
from sfc_nfp.lab.openstack.cloud import eventually
from sfc_nfp.lab.openstack.rest import CHAINS, CLASSIFIERS, GROUPS, PAIRS, PLANS, PROFILES, Refused
from sfc_nfp.neutron import profile, support, translation
from sfc_nfp.neutron.description import Group, PortChain, Profile
from sfc_nfp.neutron.server import checks, errors, options
from sfc_nfp.osc import upload
from sfc_nfp.remote import bundle


@pytest.mark.parametrize(
    ("group", "kind", "params", "said"),
    [
        ({}, "module", {"name": "dos"}, "inside its switches, and not module"),
        ({}, "dos", {"redirect": "nfp-outlet"}, "a port of the switch"),
        ({}, "dos", {"<<": {"redirect": "nfp-outlet"}}, "a port of the switch"),
        ({}, "dos", {"memory_mib": 257}, "allows at most 256"),
        ({}, "dos", {"pps": "many"}, "pps: expected a number"),
        ({}, "dpi", {"literals_file": "absent"}, "not among the function's files"),
        ({"tap_enabled": True}, "dos", {}, "not tap_enabled"),
        ({"port_pair_group_parameters": {"lb_fields": ["ip_src"]}}, "dos", {}, "no parameters"),
    ],
)
def test_a_profile_is_refused(tenancy, group, kind, params, said):
    identity = tenancy.create(GROUPS, **group)["id"]
    with pytest.raises(Refused, match=f"400.*{said}"):
        tenancy.create(
            PROFILES, port_pair_group_id=identity, kind=kind, settings={"params": params}
        )
    tenancy.project.neutron.delete(GROUPS, identity)


def test_a_raw_module_needs_an_administrators_word():
    options.register()
    cfg.CONF.set_override("in_switch_kinds", ["module"], "sfc_nfp")
    given = {"kind": "module", "settings": {}, "files": {}, "authoritative": False}
    with pytest.raises(errors.VnfProfileInvalid, match="must be authoritative"):
        checks.columns("project", given, tap=False)
    cfg.CONF.clear_override("in_switch_kinds", "sfc_nfp")


def test_a_kind_that_is_taken_off_the_list_stops_its_chains():
    flood = Group("g", "flood", (), Profile("dos", False, {"params": {}}, ""))
    chain = PortChain("c", "c", "p", 1, (), (flood,))
    assert [len([*support.against_chain(chain, kinds)]) for kinds in (["dos"], ["dpi"])] == [0, 1]


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("conntrack", {}),
        ("dpi", {"literals": ["attack"], "policy": "discard"}),
        ("l4-balancer", {"address": "10.0.0.9", "port": 80, "servers": ["10.0.0.1"]}),
        ("l7-balancer", {"address": "10.0.0.9", "port": 80, "servers": ["10.0.0.1"]}),
    ],
)
def test_a_kind_that_needs_replies_can_be_a_profile(kind, params):
    chain = profile.load(Profile(kind, False, {"params": params}, ""), tap=False)
    assert chain.policy.functions[0].kind == kind


def test_the_client_sends_the_file_that_a_parameter_names(tmp_path):
    (tmp_path / "words").write_text("attack\n")
    (tmp_path / "dpi.yaml").write_text("{kind: dpi, params: {literals_file: words}}")
    sent = upload.resource(tmp_path / "dpi.yaml", {})
    assert sent["files"] == {"words": "attack\n"}
    group = Group("g", "dpi", (), Profile("dpi", False, sent["settings"], "", sent["files"]))
    files = translation.files(PortChain("c", "c", "p", 1, (), (group,)))
    [deployment] = chainfile.load(bundle.PATH, files=files).deployments.values()
    assert deployment.sources == (bundle.ROOT / "dpi/words",)


def test_a_flood_is_discarded_and_its_alert_is_in_the_plan(cloud, tenancy):
    api = tenancy.project.neutron
    client, server = tenancy.server("client"), tenancy.server("server", list(cloud.hosts)[-1])
    tenancy.wait_active()
    group = tenancy.create(GROUPS, name="flood")
    cloud.openstack(
        *("sfc", "vnf", "profile", "create", "--port-pair-group", "flood", "--kind", "dos"),
        *("--param", "pps=10", "--param", "time=10", "--param", "policy=discard", "flood"),
        project=tenancy.project,
    )
    port = tenancy.port("spare", secured=False)["id"]
    pair = tenancy.create(PAIRS, ingress=port, egress=port)
    with pytest.raises(Refused, match=r"400.*no port pairs"):
        api.update(GROUPS, group["id"], port_pairs=[pair["id"]])
    classifier = tenancy.create(CLASSIFIERS, logical_source_port=client.port["id"], protocol="udp")
    chain = tenancy.create(
        CHAINS, port_pair_groups=[group["id"]], flow_classifiers=[classifier["id"]]
    )
    tenancy.wait_for_plan(chain)

    with (
        server.namespace.socket(kind=socket.SOCK_DGRAM) as far,
        client.namespace.socket(kind=socket.SOCK_DGRAM) as near,
    ):
        far.bind((server.address(), 5000))
        near.connect(far.getsockname())
        far.settimeout(30)

        def arrives(payload):
            near.send(payload)
            try:
                return far.recv(64) == payload
            except TimeoutError:
                return False

        assert arrives(b"first") and not api.show(PLANS, chain["id"])["alerts"]
        far.settimeout(2)
        passed = next(n for n in range(5000) if not arrives(b"%d" % n))
    assert passed >= 90
    alert = eventually(lambda: api.show(PLANS, chain["id"])["alerts"], "the alert")[0]
    assert alert["function"] == "flood" and client.address() in json.dumps(alert)
