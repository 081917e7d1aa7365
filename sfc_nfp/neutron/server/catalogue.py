"""Descriptions, read from the database in a fixed number of queries however many are asked for.

Nothing here looks at who is asking. Call it in a transaction, with ids that the caller may see.
"""

import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from networking_sfc.db import flowclassifier_db, sfc_db
from neutron.db import models_v2
from neutron.db.models import agent, allowed_address_pair, segment
from neutron.db.port_security import models as portsecurity
from neutron.plugins.ml2 import models as ml2
from neutron_lib import constants
from neutron_lib.api.definitions import portbindings
from oslo_config import cfg
from sqlalchemy.orm import Session

from sfc_nfp.neutron import support, translation
from sfc_nfp.neutron.description import (
    Classifier,
    Graph,
    Group,
    Network,
    Pair,
    PlanSettings,
    Port,
    PortChain,
    Profile,
)
from sfc_nfp.neutron.server import models, options
from sfc_nfp.remote import keys

Ids = Collection[str]

_Classifier = flowclassifier_db.FlowClassifier
_Steers, _Visits = sfc_db.ChainClassifierAssoc, sfc_db.ChainGroupAssoc
_NOT_BOUND = portbindings.VIF_TYPE_UNBOUND, portbindings.VIF_TYPE_BINDING_FAILED


def chain_name(chain_id: str) -> str:
    return "pc-" + chain_id.replace("-", "")[:29]


def group_name(group_id: str) -> str:
    return "ppg-" + group_id.replace("-", "")[:12]


def rows(session: Session, key: Any, values: Any) -> list[Any]:
    """The plain rows of `key`'s table in which it has one of the values."""
    columns = (_plain(column) for column in key.table.columns if column.name != "bundle")
    return list(session.execute(sa.select(*columns).where(key.in_(values))))


def _plain(column: Any) -> Any:
    """Under another driver, a reference may have been stored in upper case."""
    return sa.func.lower(column).label(column.name) if column.foreign_keys else column


def chains_with_ports(session: Session, port_ids: Any) -> set[str]:
    """`port_ids` is a list or a query."""
    pair = sfc_db.PortPair
    steered = sa.select(_Steers.portchain_id).join(_Classifier)
    visiting = sa.select(_Visits.portchain_id).join(
        pair, pair.portpairgroup_id == _Visits.portpairgroup_id
    )
    query = sa.union(
        steered.where(_Classifier.logical_source_port.in_(port_ids)),
        steered.where(_Classifier.logical_destination_port.in_(port_ids)),
        visiting.where(pair.ingress.in_(port_ids)),
        visiting.where(pair.egress.in_(port_ids)),
    )
    return set(session.scalars(query))


def chains_on(session: Session, host: str) -> list[PortChain]:
    """With those of a port that migrates to or from it, which can send there unbound.

    The host has no link for such a port, so its hooks drop what would have gone past the chain.
    """
    binding = ml2.PortBinding
    named = (binding.host == host) | binding.profile.contains(json.dumps(host), autoescape=True)
    near = chains_with_ports(session, sa.select(binding.port_id).where(named))
    described = chains(session, graph_mates(session, near))
    away = {port.id for each in described if host not in each.hosts for port in each.ports()}
    moving = {row.port_id for row in rows(session, binding.port_id, away) if _names(row, host)}
    return [
        each
        for each in described
        if host in each.hosts or any(port.id in moving for port in each.ports())
    ]


def _names(binding: Any, host: str) -> bool:
    return host in (binding.host, json.loads(binding.profile or "{}").get("migrating_to"))


def hosts(session: Session, chain_ids: Ids) -> set[str]:
    """All to which a port of those chains is bound, or being moved."""
    pair = sfc_db.PortPair
    ends = (_Classifier.logical_source_port, _Classifier.logical_destination_port)
    steered = sa.select(*ends).join(_Steers).where(_Steers.portchain_id.in_(chain_ids))
    visited = (
        sa.select(pair.ingress, pair.egress)
        .join(_Visits, pair.portpairgroup_id == _Visits.portpairgroup_id)
        .where(_Visits.portchain_id.in_(chain_ids))
    )
    found = {port for both in session.execute(sa.union(steered, visited)) for port in both if port}
    bound = sa.select(ml2.PortBinding.host).where(ml2.PortBinding.port_id.in_(found))
    return set(session.scalars(bound)) - {""}


def chains_with_groups(session: Session, ids: Ids) -> set[str]:
    return {each.portchain_id for each in rows(session, _Visits.portpairgroup_id, ids)}


def graph_mates(session: Session, ids: Ids) -> set[str]:
    """Those chains, and all that are in a service graph with one."""
    return {*ids, *(each for link in _graph_links(session, ids) for each in link)}


def _graph_links(session: Session, ids: Ids) -> list[tuple[str, str]]:
    link = sfc_db.GraphChainAssoc
    graphs = sa.select(link.service_graph_id).where(
        link.src_chain.in_(ids) | link.dst_chain.in_(ids)
    )
    query = sa.select(_plain(link.src_chain), _plain(link.dst_chain))
    query = query.where(link.service_graph_id.in_(graphs))
    return sorted((above, below) for above, below in session.execute(query))


def chains(session: Session, ids: Ids) -> list[PortChain]:
    if not ids:
        return []
    links = _graph_links(session, ids)
    linked = {each for link in links for each in link}
    alone = {each.id: each for each in _chains(session, {*ids, *linked})}
    described = []
    for chain in filter(None, map(alone.get, sorted({*ids}))):
        placed = replace(chain, graph=_graph(chain, links, alone)) if chain.id in linked else chain
        mates = (alone[each] for link in links if chain.id in link for each in link)
        reasons = itertools.chain(
            support.against_place(placed, mates),
            support.against_chain(placed, cfg.CONF.sfc_nfp.in_switch_kinds),
        )
        refusal = next(reasons, None)
        described.append(replace(placed.with_files({}), refusal=refusal))
    return described


def _graph(chain: PortChain, links: list[tuple[str, str]], alone: Mapping[str, PortChain]) -> Graph:
    follows = tuple(above for above, below in links if below == chain.id)
    reached, edge = set[str](), set(follows)
    while edge:
        reached |= edge
        edge = {above for above, below in links if below in edge} - reached
    tops = reached - {below for _, below in links}
    sources = {its.source for each in tops for its in alone[each].classifiers if its.source}
    pairs = [pair for each in reached for group in alone[each].groups for pair in group.pairs]
    functions = {port for pair in pairs for port in (pair.ingress, pair.egress)}
    return Graph(
        follows,
        tuple(below for above, below in links if above == chain.id),
        tuple(sorted(sources, key=lambda port: port.id)),
        tuple(sorted(functions, key=lambda port: port.id)),
    )


def _chains(session: Session, ids: Ids) -> Iterator[PortChain]:
    visits = rows(session, _Visits.portchain_id, ids)
    steers = rows(session, _Steers.portchain_id, ids)
    its_groups = groups(session, {each.portpairgroup_id for each in visits})
    its_classifiers = classifiers(session, {each.flowclassifier_id for each in steers})
    visited = _by(
        "portchain_id", sorted(visits, key=lambda row: (row.position, row.portpairgroup_id))
    )
    steered = _by("portchain_id", sorted(steers, key=lambda each: each.flowclassifier_id))
    parameters = _parameters(session, sfc_db.ChainParameter.chain_id, ids)
    plans = {
        row.port_chain_id: plan_settings(row.settings)
        for row in rows(session, models.PlanSettings.port_chain_id, ids)
    }
    owner = {row.id: row.project_id for row in rows(session, sfc_db.PortPairGroup.id, its_groups)}

    def group(group_id: str, project_id: str) -> Group:
        # Another driver may have let a chain have another project's group. Its plan would quote
        # that project's rules.
        found = its_groups[group_id]
        return found if owner[group_id] == project_id else replace(found, profile=None)

    for row in rows(session, sfc_db.PortChain.id, ids):
        yield PortChain(
            id=row.id,
            name=chain_name(row.id),
            project_id=row.project_id,
            number=row.chain_id,
            classifiers=tuple(its_classifiers[each.flowclassifier_id] for each in steered[row.id]),
            groups=tuple(group(each.portpairgroup_id, row.project_id) for each in visited[row.id]),
            symmetric=bool(parameters[row.id].get("symmetric")),
            correlation=parameters[row.id].get("correlation") or "mpls",
            plan=plans.get(row.id, PlanSettings()),
        )


def plan_settings(stored: Mapping[str, Any]) -> PlanSettings:
    moves = stored.get("moves")
    return PlanSettings(**{**stored, "moves": None if moves is None else tuple(moves)})


def groups(session: Session, ids: Ids) -> dict[str, Group]:
    """In place of each file's text, a profile has its digest."""
    members = sorted(rows(session, sfc_db.PortPair.portpairgroup_id, ids), key=lambda row: row.id)
    its_pairs, by_group = _pairs(session, members), _by("portpairgroup_id", members)
    parameters = _parameters(session, sfc_db.PortPairGroupParam.pair_group_id, ids)
    visits = Counter(row.portpairgroup_id for row in rows(session, _Visits.portpairgroup_id, ids))
    profiles = {
        row.port_pair_group_id: Profile(
            row.kind,
            row.authoritative,
            keys.within(row.settings, options.limits()),
            row.bundle_digest,
            row.file_digests,
        )
        for row in rows(session, models.VnfProfile.port_pair_group_id, ids)
    }
    return {
        row.id: Group(
            id=row.id,
            name=group_name(row.id),
            pairs=tuple(its_pairs[each.id] for each in by_group[row.id]),
            profile=profiles.get(row.id),
            tap=row.tap_enabled,
            lb_fields=tuple(parameters[row.id].get("lb_fields") or ()),
            n_tuple_mapping=_stated(parameters[row.id].get("ppg_n_tuple_mapping")),
            shared=visits[row.id] > 1 and bool(by_group[row.id]),
        )
        for row in rows(session, sfc_db.PortPairGroup.id, ids)
    }


def bundle(session: Session, digest: str) -> Any:
    """Packed. None if no profile has it any more."""
    profile = models.VnfProfile
    return session.scalar(sa.select(profile.bundle).where(profile.bundle_digest == digest).limit(1))


def pair(session: Session, pair_id: str) -> Pair:
    return _pairs(session, rows(session, sfc_db.PortPair.id, [pair_id]))[pair_id]


def classifiers(session: Session, ids: Ids) -> dict[str, Classifier]:
    found = rows(session, _Classifier.id, ids)
    ends = [(row.logical_source_port, row.logical_destination_port) for row in found]
    its_ports = ports(session, {port for both in ends for port in both if port})
    return {
        row.id: Classifier(row.id, translation.matches(row._mapping), *map(its_ports.get, both))
        for row, both in zip(found, ends, strict=True)
    }


def ports(session: Session, ids: Ids) -> dict[str, Port]:
    if not ids:
        return {}
    port, binding, level = models_v2.Port, ml2.PortBinding, ml2.PortBindingLevel
    secured, network = portsecurity.PortSecurityBinding, models_v2.Network
    query = (
        sa.select(port.id, port.mac_address, port.device_owner, port.network_id, network.mtu)
        .add_columns(binding.host, binding.vif_type, level.driver, level.segment_id)
        .add_columns(secured.port_security_enabled)
        .join(network, network.id == port.network_id)
        .outerjoin(secured, secured.port_id == port.id)
        .outerjoin(binding, (binding.port_id == port.id) & (binding.status == constants.ACTIVE))
        .outerjoin(level, (level.port_id == port.id) & (level.host == binding.host))
        .where(port.id.in_(ids))
        .order_by(level.level)
    )
    # The last level of a binding is the host's own.
    found = {row.id: row for row in session.execute(query)}.values()
    segments = {
        row.id: (row.network_type, row.segmentation_id, row.physical_network)
        for row in rows(session, segment.NetworkSegment.id, {each.segment_id for each in found})
    }
    tunnel_ips = {
        host: json.loads(row.configurations).get("tunneling_ip") or None
        for host, row in agents(session, {each.host for each in found}).items()
    }
    addresses = _addresses(session, ids)
    allowed = _by("port_id", rows(session, allowed_address_pair.AllowedAddressPair.port_id, ids))

    def described(row: Any) -> Port:
        # For any change of its binding, ML2 commits it as unbound first. It sends all the while,
        # and if the new binding fails, until Neutron's agent has heard of that.
        rebinding = row.vif_type in _NOT_BOUND and row.host in tunnel_ips
        host = row.host if rebinding or row.driver == support.MECHANISM_DRIVER else None
        return Port(
            id=row.id,
            mac=row.mac_address,
            network=Network(
                row.network_id, *segments.get(row.segment_id, (None, None, None)), row.mtu
            ),
            addresses=tuple(sorted(addresses[row.id])),
            host=host,
            tunnel_ip=tunnel_ips.get(host or ""),
            port_security=row.port_security_enabled is not False,
            driver=row.driver,
            device_owner=row.device_owner,
            address_pairs=tuple(
                sorted((each.mac_address, each.ip_address) for each in allowed[row.id])
            ),
        )

    return {row.id: described(row) for row in found}


def agents(session: Session, names: Ids) -> dict[str, Any]:
    """The Open vSwitch agents, by host."""
    found = rows(session, agent.Agent.host, names)
    return {row.host: row for row in found if row.agent_type == constants.AGENT_TYPE_OVS}


def _addresses(session: Session, port_ids: Ids) -> dict[str, list[str]]:
    allocation = models_v2.IPAllocation
    query = sa.select(allocation.port_id, allocation.ip_address, models_v2.Subnet.cidr)
    found = defaultdict(list)
    for row in session.execute(
        query.join(models_v2.Subnet).where(allocation.port_id.in_(port_ids))
    ):
        found[row.port_id].append(f"{row.ip_address}/{row.cidr.partition('/')[2]}")
    return found


def _pairs(session: Session, found: list[Any]) -> dict[str, Pair]:
    its_ports = ports(session, {port for row in found for port in (row.ingress, row.egress)})
    stated = _parameters(session, sfc_db.ServiceFunctionParam.pair_id, [row.id for row in found])
    return {
        row.id: Pair(
            id=row.id,
            ingress=its_ports[row.ingress],
            egress=its_ports[row.egress],
            weight=int(stated[row.id].get("weight", 1)),
            correlation=stated[row.id].get("correlation"),
        )
        for row in found
    }


def _parameters(session: Session, key: Any, ids: Ids) -> dict[str, dict[str, Any]]:
    found = defaultdict[str, dict[str, Any]](dict)
    for row in rows(session, key, ids):
        found[getattr(row, key.name)][row.keyword] = json.loads(row.value)
    return found


def _stated(mapping: Mapping[str, Mapping[str, Any]] | None) -> dict[str, dict[str, Any]]:
    sides = {
        side: {key: value for key, value in fields.items() if value is not None}
        for side, fields in (mapping or {}).items()
        if fields
    }
    return {side: fields for side, fields in sides.items() if fields}


def _by(column: str, found: Iterable[Any]) -> dict[str, list[Any]]:
    grouped = defaultdict(list)
    for row in found:
        grouped[getattr(row, column)].append(row)
    return grouped
