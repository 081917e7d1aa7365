"""Checks on a change that has been made in an open transaction. Raising undoes it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import sqlalchemy as sa
from networking_sfc.db import flowclassifier_db, sfc_db
from neutron.db import models_v2
from neutron_lib.context import Context

from sfc_nfp.neutron.description import PortChain
from sfc_nfp.neutron.server import catalogue, errors

_Classifier = flowclassifier_db.FlowClassifier
_ENDS = (("source", "destination"), ("destination", "source"))


def refuse(reasons: Iterable[str | None]) -> None:
    for reason in filter(None, reasons):
        raise errors.SfcUnsupported(reason=reason)


def same_project(context: Context, project_id: str, model: Any, ids: Iterable[str]) -> None:
    """This binds an administrator too: a project reads all that its chain is made of."""
    for row in catalogue.rows(context.session, model.id, list(ids)):
        if row.project_id != project_id:
            raise errors.SfcUnsupported(reason=f"{row.id} belongs to another project")


def own_ports(context: Context, project_id: str, ids: Iterable[str | None]) -> None:
    """Neutron shows a network's owner the ports of others on it, but they are not its to steer.

    A function can send from any address. So the network must be the project's too, as it must be
    for port security to be turned off.
    """
    if context.is_admin:
        return
    port, network = models_v2.Port, models_v2.Network
    query = sa.select(port.id, port.project_id, network.project_id).join(network)
    for port_id, *owners in context.session.execute(query.where(port.id.in_(list(ids)))):
        for what, owner in zip(("Port", "The network of port"), owners, strict=True):
            if owner != project_id:
                raise errors.SfcNotOwned(
                    reason=f"{what} {port_id} belongs to another project, "
                    "so only an administrator may use it"
                )


def chains(context: Context, ids: Iterable[str]) -> list[PortChain]:
    described = catalogue.chains(context.session, list(ids))
    refuse(each.refusal for each in described)
    return described


def unshared_ports(context: Context, pair: Mapping[str, Any]) -> None:
    """A returning packet is known by its port."""
    query = _pairs_with_ports([pair["ingress"], pair["egress"]])
    if len(_latest(context, query)) > 1:
        raise errors.SfcConflict(reason="A port can be in only one port pair")


def unambiguous(context: Context, chain: PortChain) -> None:
    """No packet may fit two chains, whoever owns them, counting a symmetric chain's replies."""
    ends = {
        port.id for each in chain.classifiers for port in (each.source, each.destination) if port
    }
    stored = sfc_db.ChainParameter
    query = (
        sa.select(*_Classifier.__table__.columns, sfc_db.ChainClassifierAssoc.portchain_id)
        .add_columns(stored.value.label("symmetric"))
        .join(sfc_db.ChainClassifierAssoc)
        .outerjoin(
            stored,
            (stored.chain_id == sfc_db.ChainClassifierAssoc.portchain_id)
            & (stored.keyword == "symmetric"),
        )
        .where(
            _Classifier.logical_source_port.in_(ends)
            | _Classifier.logical_destination_port.in_(ends)
        )
    )
    claims = [each for row in _latest(context, query) for each in _claims(row._mapping)]
    conflict = flowclassifier_db.FlowClassifierDbPlugin.flowclassifier_conflict
    for ours in (each for each in claims if each["portchain_id"] == chain.id):
        if any(each["portchain_id"] != chain.id and conflict(ours, each) for each in claims):
            raise errors.SfcConflict(
                reason=f"Another port chain steers traffic of flow classifier {ours['id']}, "
                "or its replies"
            )


def pairs_with_ports(context: Context, ids: list[str]) -> list[str]:
    return list(context.session.scalars(_pairs_with_ports(ids)))


def classifiers_with_port(context: Context, port_id: str) -> list[str]:
    ends = (_Classifier.logical_source_port, _Classifier.logical_destination_port)
    query = sa.select(_Classifier.id).where(sa.or_(*(end == port_id for end in ends)))
    return list(context.session.scalars(query))


def _pairs_with_ports(ids: list[str]) -> Any:
    pair = sfc_db.PortPair
    return sa.select(pair.id).where(pair.ingress.in_(ids) | pair.egress.in_(ids))


def _latest(context: Context, query: Any) -> list[Any]:
    """A plain read misses a rival request's rows. Of two that lock, Neutron runs one again."""
    return list(context.session.execute(query.with_for_update(read=True)))


def _claims(classifier: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    yield classifier
    if classifier["symmetric"] == "true":
        yield {
            **classifier,
            **{
                key: classifier[key.replace(end, other)]
                for end, other in _ENDS
                for key in classifier
                if end in key
            },
        }
