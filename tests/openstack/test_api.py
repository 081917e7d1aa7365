"""What the real server refuses, and how. The ports here are bound, but nothing is plugged in."""

import fcntl
import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import permutations

import pytest
import sqlalchemy as sa

from nfp_analyzer.errors import Origin
from nfp_analyzer.graph import Outlet
from nfp_analyzer.match import fits
from nfp_analyzer.match_syntax import parse_packet
from nfp_analyzer.plan import Move
from sfc_nfp import chainfile
from sfc_nfp.lab.namespace import LabError
from sfc_nfp.lab.openstack.cloud import eventually
from sfc_nfp.lab.openstack.rest import (
    CHAINS,
    CLASSIFIERS,
    GRAPHS,
    GROUPS,
    PAIRS,
    PLANS,
    PROFILES,
    Refused,
)
from sfc_nfp.lab.openstack.tenancy import Tenancy
from sfc_nfp.neutron.server import checks

FIREWALL = "*filter\n:FORWARD DROP [0:0]\n-A FORWARD -i in -p tcp --dport 80 -j ACCEPT\nCOMMIT\n"
SOME_ID = str(uuid.UUID(int=1))
ODD = (
    *(None, True, -1, 2**70, 1.5, "", "x" * 300, "\0", "\ud800", "\U0001f600", [None], [[]], ["x"]),
    *({"x": 1}, {"weight": []}, {"weight": 2.5}, {"correlation": {}}, {"symmetric": "x"}),
    *({"lb_fields": [{}]}, {"ppg_n_tuple_mapping": {"ingress_n_tuple": 1}}, {"interfaces": 1}),
    *(float("inf"), {"weight": float("inf")}, {"lb_fields": ["ip_src"] * 200}, {SOME_ID: None}),
    *([SOME_ID], {"vars": {"A": float("nan")}}, {"watches": json.loads("[" * 99 + "]" * 99)}),
)


@contextmanager
def refused(status, text):
    with pytest.raises(Refused) as caught:
        yield
    assert caught.value.status == status and text in caught.value.text, caught.value


@pytest.fixture(scope="module")
def ports(tenancy):
    return [tenancy.port(f"p{n}", secured=False, device="one")["id"] for n in range(8)]


@pytest.fixture(scope="module")
def made(tenancy, ports):
    """A chain of one firewall, from port 0 to port 1. Ports 4 to 7 are free."""
    pair = tenancy.create(PAIRS, ingress=ports[2], egress=ports[3])
    group = tenancy.create(GROUPS, name="my firewall", port_pairs=[pair["id"]])
    classifier = tenancy.create(
        CLASSIFIERS,
        logical_source_port=ports[0],
        logical_destination_port=ports[1],
        protocol="tcp",
        destination_port_range_min=80,
        destination_port_range_max=81,
    )
    chain = tenancy.create(
        CHAINS,
        name="web",
        port_pair_groups=[group["id"]],
        flow_classifiers=[classifier["id"]],
        chain_parameters={"symmetric": True},
    )
    found = {PAIRS: pair, GROUPS: group, CLASSIFIERS: classifier, CHAINS: chain, PLANS: chain}
    return {collection: each["id"] for collection, each in found.items()}


@pytest.fixture
def api(tenancy):
    """The tenant's. What a test makes with `make` goes with it."""
    return tenancy.project.neutron


@pytest.fixture
def make(api):
    identities = []

    def create(collection, **fields):
        identities.append((collection, api.create(collection, **fields)["id"]))
        return identities[-1][1]

    yield create
    for each in reversed(identities):
        api.delete(*each)


def test_what_cannot_be_done_is_refused(api, make, made, ports):
    with refused(400, "needs a logical_source_port"):
        api.create(CLASSIFIERS, protocol="udp")
    with refused(400, "at most 100"):
        api.create(
            PAIRS, ingress=ports[4], egress=ports[5], service_function_parameters={"weight": 101}
        )
    with refused(409, "only one port pair"):
        api.create(PAIRS, ingress=ports[2], egress=ports[5])
    pair = make(PAIRS, ingress=ports[4], egress=ports[5], service_function_parameters={"weight": 2})
    group = make(GROUPS, port_pairs=[pair])
    looping = make(CLASSIFIERS, logical_source_port=ports[4], protocol="udp")
    with refused(400, "two places in the chain"):
        api.create(CHAINS, port_pair_groups=[group], flow_classifiers=[looping])
    one_way = make(CLASSIFIERS, logical_source_port=ports[6], protocol="udp")
    with refused(400, "needs a logical_destination_port"):
        api.update(CHAINS, made[CHAINS], flow_classifiers=[one_way])
    assert api.show(CHAINS, made[CHAINS])["flow_classifiers"] == [made[CLASSIFIERS]]
    assert len(api.list(CHAINS)) == 1


def test_a_chain_cannot_take_another_chains_replies(api, make, made, ports):
    group = make(GROUPS, port_pairs=[make(PAIRS, ingress=ports[4], egress=ports[5])])
    replies = make(
        CLASSIFIERS,
        logical_source_port=ports[1],
        protocol="tcp",
        source_port_range_min=81,
        source_port_range_max=90,
        destination_port_range_min=1024,
    )
    with refused(409, "Another port chain steers"):
        api.create(CHAINS, port_pair_groups=[group], flow_classifiers=[replies])


def test_an_update_puts_the_groups_in_the_order_given(api, make):
    groups = [make(GROUPS) for _ in range(4)]
    chain = make(CHAINS, port_pair_groups=groups[:1])
    for order in [*permutations(groups, 3)][::3]:
        assert api.update(CHAINS, chain, port_pair_groups=order)["port_pair_groups"] == [*order]
        assert api.show(CHAINS, chain)["port_pair_groups"] == [*order]


@pytest.mark.parametrize("collection", [GROUPS, CHAINS, CLASSIFIERS])
def test_a_list_takes_no_query_for_each_row(api, make, ports, database, collection):
    rows = range(1, 9)
    for n in rows:
        if collection == CLASSIFIERS:
            make(CLASSIFIERS, logical_source_port=ports[4], source_ip_prefix=f"192.0.2.{n}/32")
        elif (group := make(GROUPS)) and collection == CHAINS:
            make(CHAINS, port_pair_groups=[group])

    def selects():
        return int(database.execute(sa.text("SHOW GLOBAL STATUS LIKE 'Com_select'")).one()[1])

    def few():
        before = selects()
        assert len(api.list(collection)) >= len(rows)
        return selects() - before < len(rows)

    # The count is of all the database's users, so one try may be too high.
    eventually(few, "a list with few queries")


def test_an_id_is_the_same_in_upper_case(api, make, ports, database):
    source, destination = (each.upper() for each in ports[6:])
    pair = make(PAIRS, ingress=ports[4].upper(), egress=ports[5])
    group = make(GROUPS, port_pairs=[pair.upper()])
    make(PROFILES, port_pair_group_id=group.upper())
    classifier = make(
        CLASSIFIERS,
        logical_source_port=source,
        logical_destination_port=destination,
        protocol="udp",
    )
    chain = make(
        CHAINS,
        port_pair_groups=[group.upper()],
        flow_classifiers=[classifier.upper()],
        chain_parameters={"symmetric": True},
    )
    revision = api.show(PLANS, chain)["revision"]
    for table, column in (
        ("sfc_port_pairs", "ingress"),
        ("sfc_flow_classifiers", "logical_destination_port"),
        ("sfc_chain_group_associations", "portpairgroup_id"),
    ):  # As the stock driver would have stored them.
        stored = sa.text(f"update {table} set {column} = upper({column}) where {column} in :ids")
        assert database.execute(stored, {"ids": (ports[4], ports[7], group)}).rowcount
    assert api.show(PLANS, chain)["revision"] == revision


def test_a_service_graph_is_exported_with_edges(cloud, tenancy, make, ports, tmp_path):
    def chain(port, *groups):
        classifier = make(
            CLASSIFIERS,
            logical_source_port=ports[6],
            protocol="udp",
            destination_port_range_min=port,
            destination_port_range_max=port,
        )
        return make(CHAINS, port_pair_groups=groups, flow_classifiers=[classifier])

    nat, ids, drop = (make(GROUPS, name=name) for name in ("nat", "ids", "drop"))
    top, left, right = chain(1, nat), chain(2, ids), chain(3, drop, ids)
    make(GRAPHS, name="fork", port_chains={top: [left, right]})
    path = tmp_path / "fork.yaml"
    path.write_text(
        cloud.openstack("sfc", "service", "graph", "export", "fork", project=tenancy.project)
    )
    graph = chainfile.load(path).policy.graph

    def way(*ports):
        """Of a packet that has each of these destination ports in turn."""
        node, met = "ingress", 0
        for port in ports:
            packet = parse_packet(f"udp,udp_dst={port}", Origin("test"))
            edges = graph.outlets[Outlet(node)]
            node = next(e for e in edges if any(fits(m, packet) for m in e.filter or [{}])).target
            met += node != "egress"
        return node, met

    assert [way(1, 1), way(1, 2, 2), way(1, 3, 3, 3)] == [("egress", n) for n in (1, 2, 3)]


def test_a_chain_in_a_graph_stays_and_a_graph_has_no_loop(api, make):
    a, b, c = (make(CHAINS, port_pair_groups=[make(GROUPS)]) for _ in range(3))
    with refused(400, "loop"):
        api.create(GRAPHS, port_chains={a: [b], b: [c], c: [b]})
    with refused(400, "one or more chains"):
        api.create(GRAPHS, port_chains={a: []})
    make(GRAPHS, port_chains={a: [b, c], b: [c]})
    with refused(409, "in use"):
        api.delete(CHAINS, c.upper())


def test_a_symmetric_graph_is_a_tree_of_symmetric_chains(api, make):
    a, b, c, one_way = (
        make(CHAINS, port_pair_groups=[make(GROUPS)], chain_parameters={"symmetric": n < 3})
        for n in range(4)
    )
    with refused(400, "all be symmetric, or none"):
        api.create(GRAPHS, port_chains={a: [b, one_way]})
    with refused(400, "can follow only one other"):
        api.create(GRAPHS, port_chains={a: [b, c], b: [c]})
    make(GRAPHS, port_chains={a: [b, c]})


def test_chains_conflict_only_within_a_project_and_name_no_other(cloud, api, make, made, ports):
    same = {"protocol": "tcp", "logical_source_port": ports[6]}
    with refused(400, "conflicts with"):
        classifiers = [make(CLASSIFIERS, **same)]
        api.create(CHAINS, port_pair_groups=[make(GROUPS)], flow_classifiers=classifiers)
    with refused(409, "in use"):
        api.create(CHAINS, port_pair_groups=[make(GROUPS)], flow_classifiers=[made[CLASSIFIERS]])
    with Tenancy(cloud) as other:
        groups = [other.create(GROUPS)["id"]]
        theirs = other.create(CLASSIFIERS, logical_source_port=other.port("source")["id"])["id"]
        with pytest.raises(Refused, match="Chain id") as caught:
            other.create(
                CHAINS, port_pair_groups=groups, chain_id=api.show(CHAINS, made[CHAINS])["chain_id"]
            )
        assert made[CHAINS] not in caught.value.text
        fields = {"port_pair_groups": groups, "flow_classifiers": [theirs]}
        other.adopt(
            CHAINS, cloud.admin.neutron.create(CHAINS, project_id=other.project.id, **fields)
        )


def test_requests_at_once_cannot_share_a_port(api, ports):
    def create(egress):
        with suppress(Refused):
            return api.create(PAIRS, ingress=ports[4], egress=egress)["id"]

    with ThreadPoolExecutor(4) as pool:
        created = [*filter(None, pool.map(create, ports[4:]))]
    for each in created:
        api.delete(PAIRS, each)
    assert len(created) == 1


def test_a_project_has_few_profiles_read_at_once(cloud, tenancy, api, make):
    content = {"kind": "iptables", "settings": {"rules": "fw"}, "files": {"fw": FIREWALL}}
    group = make(GROUPS)
    (locks := cloud.site.folder / "locks").mkdir(exist_ok=True)
    with ExitStack() as busy:
        for turn in range(2):
            path = checks.turn_path(locks, tenancy.project.id, turn)
            fcntl.flock(busy.enter_context(path.open("a")), fcntl.LOCK_EX)
        with refused(409, "try again"):
            api.create(PROFILES, port_pair_group_id=group, **content)
        other = cloud.project().neutron
        theirs = other.create(GROUPS)["id"]
        other.create(PROFILES, port_pair_group_id=theirs, **content)
        other.delete(GROUPS, theirs)
    make(PROFILES, port_pair_group_id=group, **content)


def test_a_reader_reads_and_changes_nothing(cloud, tenancy, make, made):
    profile = make(PROFILES, port_pair_group_id=made[GROUPS])
    reader = cloud.user(tenancy.project.id, "reader").neutron
    for collection, identity, change in (
        (PROFILES, profile, {"name": "x"}),
        (PLANS, made[PLANS], {"shadow": True}),
    ):
        assert [each["id"] for each in reader.list(collection)] == [identity]
        with refused(403, "disallowed by policy"):
            reader.update(collection, identity, **change)
    for collection in (CHAINS, GROUPS, PAIRS, CLASSIFIERS):
        assert reader.show(collection, made[collection])
        with refused(403, "disallowed by policy"):
            reader.update(collection, made[collection], name="x")
        with refused(403, "disallowed by policy"):
            reader.delete(collection, made[collection])
    with refused(403, "disallowed by policy"):
        reader.create(GROUPS)


def test_a_list_refuses_a_filter_that_it_would_ignore(api):
    for collection in (PROFILES, PLANS):
        with refused(400, "the filters are"):
            api.list(collection, "shadow=true")


def test_a_plan_gives_novas_settings(api, make, made):
    make(PROFILES, port_pair_group_id=made[GROUPS], kind="nat", settings={"service_rate": 10_000})
    api.update(PLANS, made[PLANS], arrival_rate=25_000)
    sizing = eventually(lambda: api.show(PLANS, made[PLANS])["sizing"], "the agent's report")
    api.update(PLANS, made[PLANS], arrival_rate=None)
    [function] = sizing["functions"]
    assert function["name"] == "my firewall" and function["workers"] >= 3
    nova = function["nova"]
    assert (nova["vcpus"], nova["hw:vif_multiqueue_enabled"]) == (function["workers"], "true")


def test_what_is_in_use_stays(cloud, made, ports):
    for collection, identity in (
        *(("ports", ports[n]) for n in range(4)),
        *((each, made[each]) for each in (PAIRS, GROUPS, CLASSIFIERS)),
    ):
        with refused(409, identity):
            cloud.admin.neutron.delete(collection, identity)


def test_sharing_a_network_lets_neither_side_steer(cloud, tenancy, api):
    guest = cloud.project()
    shared = {"object_type": "network", "object_id": tenancy.network["id"]}
    shared |= {"action": "access_as_shared", "target_tenant": guest.id}
    grant = api.request("POST", "rbac-policies", {"rbac_policy": shared})["rbac_policy"]
    theirs = guest.neutron.create("ports", network_id=tenancy.network["id"], device_id="theirs")[
        "id"
    ]
    try:
        assert api.show("ports", theirs)
        for asking, why in (
            (api, f"Port {theirs} belongs"),
            (guest.neutron, "The network of port"),
        ):
            with refused(403, why):
                asking.create(CLASSIFIERS, logical_source_port=theirs, protocol="udp")
            with refused(403, why):
                asking.create(PAIRS, ingress=theirs, egress=theirs)
    finally:
        guest.neutron.delete("ports", theirs)
        api.delete("rbac-policies", grant["id"])


def test_a_port_of_ovn_is_refused_and_stops_its_chain(api, made, ports, database):
    """The lab has no OVN, so this writes what its mechanism driver would have."""
    bind = sa.text("update ml2_port_binding_levels set driver = :driver where port_id in (:a, :b)")
    database.execute(bind, {"driver": "ovn", "a": ports[2], "b": ports[7]})
    try:
        with refused(400, "is bound by OVN"):
            api.create(PAIRS, ingress=ports[6], egress=ports[7])
        plan = api.show(PLANS, made[PLANS])
        assert plan["state"] == "ERROR" and "is bound by OVN" in plan["reason"]
        assert [each["id"] for each in api.list(PLANS, "state=ERROR")] == [made[PLANS]]
        assert api.list(PLANS, "state=ACTIVE") == []
    finally:
        database.execute(bind, {"driver": "openvswitch", "a": ports[2], "b": ports[7]})


def test_a_tenant_cannot_swap_the_rules_that_an_admin_vouched_for(cloud, api, make, made):
    content = {"kind": "iptables", "settings": {"rules": "fw"}, "files": {"fw": FIREWALL}}
    profile = make(PROFILES, port_pair_group_id=made[GROUPS], **content)
    revisions = {api.show(PLANS, made[PLANS])["revision"]}
    cloud.admin.neutron.update(PROFILES, profile, authoritative=True)
    revisions.add(api.show(PLANS, made[PLANS])["revision"])
    other = {"fw": FIREWALL.replace("80", "81")}
    with refused(403, "update_vnf_profile:authoritative"):
        api.update(PROFILES, profile, files=other)
    api.update(PROFILES, profile, name="renamed")
    assert api.show(PLANS, made[PLANS])["revision"] in revisions
    api.update(PROFILES, profile, files=other, authoritative=False)
    assert len(revisions | {api.show(PLANS, made[PLANS])["revision"]}) == 3


def test_a_change_to_a_port_makes_a_new_revision(cloud, tenancy, api, make):
    source = tenancy.port("source")["id"]
    classifier = make(CLASSIFIERS, logical_source_port=source, protocol="udp")
    chain = make(CHAINS, port_pair_groups=[make(GROUPS)], flow_classifiers=[classifier])
    revisions = set()
    for change in (
        {"name": "renamed"},
        {"description": "no change either"},
        {"allowed_address_pairs": [{"ip_address": "10.1.0.240/30"}]},
        {"binding:host_id": "compute2"},
    ):
        cloud.admin.neutron.update("ports", source, **change)
        revisions.add(api.show(PLANS, chain)["revision"])
    assert len(revisions) == 3


def test_odd_values_give_no_500(api, make, made, ports):
    group = make(GROUPS)
    sound = {
        PAIRS: {"ingress": ports[4], "egress": ports[5]},
        GROUPS: {},
        CLASSIFIERS: {"logical_source_port": ports[6], "protocol": "udp"},
        CHAINS: {"port_pair_groups": [group]},
        PROFILES: {"port_pair_group_id": group},
        GRAPHS: {"port_chains": {}},
    }
    attributes = {
        PAIRS: ("service_function_parameters",),
        GROUPS: ("port_pair_group_parameters", "port_pairs"),
        CLASSIFIERS: ("l7_parameters", "source_ip_prefix", "source_port_range_min"),
        CHAINS: ("chain_parameters", "name", "chain_id", "flow_classifiers"),
        PROFILES: ("name", "kind", "settings", "files"),
        GRAPHS: ("port_chains",),
        PLANS: ("moves", "arrival_rate"),
    }
    failures = []
    for collection, names in attributes.items():
        for fields in ({name: value} for name in names for value in ODD):
            try:
                if collection == PLANS:
                    api.update(PLANS, made[PLANS], **fields)
                else:
                    api.delete(
                        collection, api.create(collection, **sound[collection] | fields)["id"]
                    )
            except Refused as refusal:
                failures += [(collection, fields)] * (refusal.status >= 500)
    api.update(PLANS, made[PLANS], moves=None, arrival_rate=None)
    assert not failures
    with refused(400, "comes and goes with its port chain"):
        api.delete(PLANS, made[PLANS])
    with refused(404, "not found"):
        api.show(PLANS, str(uuid.uuid4()))


def test_the_client_sets_and_exports_a_chain(cloud, tenancy, api, made, tmp_path):
    def openstack(*words):
        return cloud.openstack("sfc", *words, project=tenancy.project)

    rules, folder = tmp_path / "fw.rules", tmp_path / "out"
    (tmp_path / "fw.yaml").write_text(
        "{kind: iptables, rules: fw.rules, interfaces: {ingress: {name: in, address: neutron}}}"
    )
    rules.write_text(FIREWALL)
    create = ("create", "--port-pair-group", "my firewall", "--profile", tmp_path / "fw.yaml", "fw")
    profile = json.loads(openstack("vnf", "profile", *create, "-f", "json"))
    try:
        rules.write_text(FIREWALL.replace("80", "81"))
        script = (
            f"sfc vnf profile set fw --rules {rules} --service-rate 9000\n"
            "sfc port chain plan set web --moves skip,mirror --shadow --move-nat\n"
            f"sfc port chain export web --directory {folder}\n"
        )
        cloud.script(script, tenancy.project)
        assert api.show(PLANS, made[PLANS])["move_nat"]
        rules.write_text(FIREWALL.replace("80", "eighty"))
        with pytest.raises(LabError, match=r"fw\.rules:3"):
            openstack("vnf", "profile", "set", "fw", "--rules", rules)
    finally:
        api.delete(PROFILES, profile["id"])
        api.update(PLANS, made[PLANS], moves=None, shadow=False, move_nat=False)
    policy = chainfile.load(folder / "chain.yaml").policy
    assert (policy.name, policy.shadow, policy.moves) == ("web", True, {Move.SKIP, Move.MIRROR})
    [function] = policy.functions
    assert (function.name, function.service_rate) == ("my-firewall", 9000)
    port = api.show("ports", api.show(PAIRS, made[PAIRS])["ingress"])
    [side] = function.sides.ingress
    assert side.mac == port["mac_address"]
    assert {str(each.ip) for each in side.addresses} == {
        each["ip_address"] for each in port["fixed_ips"]
    }
    assert "--dport 81" in (folder / "my-firewall/fw.rules").read_text()
