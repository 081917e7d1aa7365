"""/sfc/port_chain_plans. Each port chain has one, under the chain's own id."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any

import msgspec
import sqlalchemy as sa
from networking_sfc.db import sfc_db
from neutron.agent.common import utils as agent_utils
from neutron_lib import exceptions
from neutron_lib.context import Context
from neutron_lib.db import api as db_api
from neutron_lib.db import model_query
from neutron_lib.db import utils as db_utils
from oslo_utils import timeutils

from nfp_analyzer.plan import Move
from sfc_nfp.neutron import rpc, standing
from sfc_nfp.neutron.description import PortChain, Report, State
from sfc_nfp.neutron.server import (
    catalogue,
    definition,
    errors,
    handovers,
    hints,
    models,
    options,
)
from sfc_nfp.neutron.server.profiles import Fields, Resource

_MOVES = [move.value for move in Move]
_MAX_RATE = 10**12


class Plans:
    """A part of the SFC service plug-in."""

    _get_port_chain: Any

    @db_api.CONTEXT_READER
    def get_port_chain_plan(self, context: Context, id: str, fields: Fields = None) -> Resource:
        [shown] = _shown(context, [self._get_port_chain(context, id)], fields)
        return db_utils.resource_fields(shown, fields)

    @db_api.CONTEXT_READER
    def get_port_chain_plans(
        self, context: Context, filters: Resource | None = None, fields: Fields = None
    ) -> list[Resource]:
        filters = filters or {}
        definition.check_filters("port_chain_plans", filters)
        own = {key: value for key, value in filters.items() if key != "state"}
        chains = model_query.get_collection_query(context, sfc_db.PortChain, own).all()
        return [
            db_utils.resource_fields(each, fields)
            for each in _shown(context, chains, fields)
            if "state" not in filters or each["state"] in filters["state"]
        ]

    def update_port_chain_plan(
        self, context: Context, id: str, port_chain_plan: Resource
    ) -> Resource:
        given = _checked(port_chain_plan["port_chain_plan"])
        with db_api.CONTEXT_WRITER.using(context):
            chain_id = self._get_port_chain(context, id).id
            row = context.session.get(models.PlanSettings, chain_id, with_for_update=True)
            row = row or models.PlanSettings(port_chain_id=chain_id, settings={})
            row.settings = row.settings | given
            context.session.add(row)
        hints.hint(context, [chain_id])
        return self.get_port_chain_plan(context, id)

    def create_port_chain_plan(self, context: Context, *_: object, **__: object) -> None:
        raise errors.SfcUnsupported(reason="a plan comes and goes with its port chain")

    delete_port_chain_plan = create_port_chain_plan


def _checked(given: Resource) -> Resource:
    moves, rate = given.get("moves"), given.get("arrival_rate")
    if moves is not None:
        if not isinstance(moves, list) or any(each not in _MOVES for each in moves):
            message = f"moves is null for all, or a list of any of {', '.join(_MOVES)}"
            raise exceptions.InvalidInput(error_message=message)
        given = given | {"moves": [each for each in _MOVES if each in moves]}
    if given.get("move_nat") and options.uses_odl():
        raise errors.SfcUnsupported(
            reason="with OpenDaylight, create the chain again to move a NAT"
        )
    if rate is not None and not (type(rate) is int and 1 <= rate <= _MAX_RATE):
        message = "arrival_rate is null, or a whole number of packets a second"
        raise exceptions.InvalidInput(error_message=message)
    return given


def _reports(session: Any, chain_ids: Collection[str], fields: Fields) -> list[Any]:
    """Of the parts that may be large, only those that are asked for leave the database."""
    stored = models.Report
    asked = (each for each in standing.PARTS if not fields or each in fields)
    parts = (stored.report[key].label(key) for key in ("revision", "state", "reason", *asked))
    query = sa.select(stored.port_chain_id, stored.host, stored.reported_at, *parts)
    return list(session.execute(query.where(stored.port_chain_id.in_(chain_ids))))


def _odl_word(chain: PortChain, delivered: Mapping[str, Report] | None) -> list[tuple[State, str]]:
    if delivered is None:
        return []
    if (report := delivered.get(chain.id)) and report.revision == chain.revision:
        return [(report.state, report.reason)]
    return [(State.PENDING, f"OpenDaylight {handovers.UNSENT}")]


def _shown(context: Context, found: list[Any], fields: Fields) -> list[Resource]:
    session, named = context.session, {each.id: each.name or "" for each in found}
    chains = catalogue.chains(session, named)
    group_ids = {group.id for each in chains for group in each.groups}
    groups = catalogue.rows(session, sfc_db.PortPairGroup.id, group_ids)
    group_names = {row.id: row.name or row.id for row in groups}
    hosts = {host for each in chains for host in each.hosts}
    dead = hosts - {
        host
        for host, row in catalogue.agents(session, hosts).items()
        if not agent_utils.is_agent_down(row.heartbeat_timestamp)
    }
    reports, stale = defaultdict[str, dict[str, Report]](dict), defaultdict[str, set[str]](set)
    for row in _reports(session, named, fields):
        said = {"chain_id": row.port_chain_id, **row._mapping}
        reports[row.port_chain_id][row.host] = msgspec.convert(said, Report)
        if timeutils.is_older_than(row.reported_at, 3 * rpc.REPORT_INTERVAL):
            stale[row.port_chain_id].add(row.host)
    delivered = handovers.reports(session, named) if options.uses_odl() else None
    return [
        {
            "id": chain.id,
            "name": named[chain.id],
            "project_id": chain.project_id,
            **asdict(chain.plan),
            **standing.of(
                chain,
                reports[chain.id],
                frozenset(dead | stale[chain.id]),
                {chain.name: named[chain.id] or chain.id}
                | {each.name: group_names[each.id] for each in chain.groups},
                _odl_word(chain, delivered),
            ),
        }
        for chain in chains
    ]
