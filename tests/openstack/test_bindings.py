"""No port sends past its chain while it is plugged, bound again or migrated. No stack."""

import json
from datetime import datetime
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from networking_sfc.db import flowclassifier_db, sfc_db
from neutron.db import models_v2
from neutron.db.migration.models import head
from neutron.db.models.agent import Agent
from neutron.plugins.ml2.models import PortBinding, PortBindingLevel
from neutron_lib import constants
from sqlalchemy.orm import Session

from nfp_analyzer.plan import Host
from sfc_nfp.neutron.agent import arrivals, hooks, ports, prepared, tables
from sfc_nfp.neutron.server import catalogue, options

SOURCE, FUNCTION = "source", "function"
_BLANKS = {str: "", int: 1, bool: False, datetime: datetime(2027, 1, 1)}


def insert(session, model, **values):
    table = model.__table__
    needed = (each for each in table.columns if not (each.nullable or each.default))
    blanks = {each.name: _BLANKS.get(each.type.python_type, "") for each in needed}
    if "standard_attr_id" in blanks:
        blanks["standard_attr_id"] = session.scalar(sa.select(sa.func.count()).select_from(table))
    session.execute(sa.insert(table).values(blanks | values))


def rebind(session, **values):
    session.execute(sa.update(PortBinding.__table__).filter_by(port_id=SOURCE).values(values))


@pytest.fixture
def session():
    """Neutron's tables, with a chain whose source is on host a and whose function is on b."""
    options.register()
    engine = sa.create_engine("sqlite://")
    head.get_metadata().create_all(engine)
    with Session(engine) as made:
        insert(made, models_v2.Network, id="net", mtu=1450)
        for n, host in enumerate("abc", 1):
            said = json.dumps({"tunneling_ip": f"192.0.2.{n}"})
            insert(made, Agent, host=host, agent_type=constants.AGENT_TYPE_OVS, configurations=said)
        for port, host in ((SOURCE, "a"), (FUNCTION, "b")):
            mac = f"fa:16:3e:00:00:0{host}"
            insert(made, models_v2.Port, id=port, network_id="net", mac_address=mac)
            insert(made, PortBinding, port_id=port, host=host, vif_type="ovs")
            insert(made, PortBindingLevel, port_id=port, host=host, driver="openvswitch")
        steered = {"ethertype": "IPv4", "protocol": "udp", "logical_source_port": SOURCE}
        insert(made, flowclassifier_db.FlowClassifier, id="udp", **steered)
        insert(made, sfc_db.PortPairGroup, id="group", tap_enabled=False)
        insert(made, sfc_db.PortPair, ingress=FUNCTION, egress=FUNCTION, portpairgroup_id="group")
        insert(made, sfc_db.PortChain, id="chain", project_id="project")
        insert(made, sfc_db.ChainGroupAssoc, portchain_id="chain", portpairgroup_id="group")
        insert(made, sfc_db.ChainClassifierAssoc, portchain_id="chain", flowclassifier_id="udp")
        yield made
    engine.dispose()


def fate(session, host):
    """Of what the source sends for its chain, if it is plugged in on that host."""
    orders = [prepared.Order(each, Host()) for each in catalogue.chains_on(session, host)]
    steering = hooks.Steering([each.steered for each in prepared.prepare(orders, host)])
    found = ports.Ports({ports.TUNNEL: 8, ports.OUTLET: 9}, {SOURCE: 1}, {SOURCE: 1}, {})
    actions = [
        each.actions
        for each in hooks.of(host, found, steering).flows
        if (each.table, each.priority) == (tables.Table.ENTERING, tables.OWN)
    ]
    return "direct" if not actions else "steered" if all(actions) else "dropped"


@pytest.mark.parametrize("announced", ["by its profile", "by a second binding"])
def test_a_migrating_source_does_not_get_past_its_chain_on_the_new_host(session, announced):
    assert fate(session, "c") == "direct"
    if announced == "by its profile":
        rebind(session, profile=json.dumps({"migrating_to": "c"}))
    else:
        insert(session, PortBinding, port_id=SOURCE, host="c", status=constants.INACTIVE)
    assert (fate(session, "a"), fate(session, "c")) == ("steered", "dropped")


def test_a_host_gets_no_chain_for_being_named_otherwise_in_a_profile(session):
    rebind(session, profile=json.dumps({"note": "c"}))
    assert catalogue.chains_on(session, "c") == []


@pytest.mark.parametrize("state", ["unbound", "binding_failed"])
def test_a_source_keeps_its_hooks_while_it_is_bound_again(session, state):
    session.execute(sa.delete(PortBindingLevel.__table__).filter_by(port_id=SOURCE))
    rebind(session, vif_type=state)
    assert fate(session, "a") == "steered"
    for host in ("one with no agent", ""):
        rebind(session, host=host)
        assert catalogue.ports(session, [SOURCE])[SOURCE].host is None


def test_a_new_port_is_held_before_the_agent_waits_for_its_chains(monkeypatch):
    written, meanwhile = [], []
    held = arrivals.Arrivals(SimpleNamespace(bundle=written.append), {}, lambda: None)

    def wait(settled, _):
        meanwhile.extend(line for lines in written for line in lines)
        held.settle(held.begin_pull(), lambda _: True)
        return settled()

    monkeypatch.setattr(held._changed, "wait_for", wait)
    held.arrive(SOURCE, 7)
    assert any(line.endswith("in_port=7,ip,actions=drop") for line in meanwhile)
    assert not any("drop" in line for line in written[-1])
