"""The tables. Nothing in networking-sfc's own is changed, so a cloud can go back to its driver."""

import sqlalchemy as sa
from neutron_lib.db import constants, model_base
from sqlalchemy import orm

_MEDIUM = (1 << 24) - 1


def _owner(table: str) -> sa.ForeignKey:
    return sa.ForeignKey(f"{table}.id", ondelete="CASCADE")


class VnfProfile(model_base.BASEV2, model_base.HasId, model_base.HasProject):
    __tablename__ = "sfc_nfp_vnf_profiles"

    name = sa.Column(sa.String(constants.NAME_FIELD_SIZE), nullable=False)
    description = sa.Column(sa.String(constants.DESCRIPTION_FIELD_SIZE), nullable=False)
    port_pair_group_id = sa.Column(
        sa.String(36), _owner("sfc_port_pair_groups"), nullable=False, unique=True
    )
    kind = sa.Column(sa.String(32), nullable=False)
    authoritative = sa.Column(sa.Boolean, nullable=False)
    settings = sa.Column(sa.JSON, nullable=False)
    file_digests = sa.Column(sa.JSON, nullable=False)
    bundle_digest = sa.Column(sa.String(64), nullable=False, index=True)
    bundle = orm.deferred(sa.Column(sa.LargeBinary(_MEDIUM), nullable=False))


class PlanSettings(model_base.BASEV2):
    """A chain has no row until its plan is set."""

    __tablename__ = "sfc_nfp_plan_settings"

    port_chain_id = sa.Column(sa.String(36), _owner("sfc_port_chains"), primary_key=True)
    settings = sa.Column(sa.JSON, nullable=False)


class Report(model_base.BASEV2):
    __tablename__ = "sfc_nfp_reports"

    port_chain_id = sa.Column(sa.String(36), _owner("sfc_port_chains"), primary_key=True)
    host = sa.Column(sa.String(255), primary_key=True)
    reported_at = sa.Column(sa.DateTime, nullable=False)
    report = sa.Column(sa.JSON, nullable=False)


class Handover(model_base.BASEV2):
    """What OpenDaylight should hold of a chain. It outlives the chain until that is deleted there.

    Times are in milliseconds since 1970.
    """

    __tablename__ = "sfc_nfp_handovers"

    name = sa.Column(sa.String(32), primary_key=True)
    port_chain_id = sa.Column(
        sa.String(36), sa.ForeignKey("sfc_port_chains.id", ondelete="SET NULL"), unique=True
    )
    sequence = sa.Column(sa.BigInteger, nullable=False)
    """The time of its last change, or more: it never falls."""
    revision = sa.Column(sa.String(32), nullable=False)
    handover = sa.Column(sa.JSON, nullable=False)
    sent = sa.Column(sa.Boolean, nullable=False)
    state = sa.Column(sa.String(16), nullable=False)
    reason = sa.Column(sa.JSON, nullable=False)
    """JSON holds any character, which a text column of Neutron's does not."""
    due_at = sa.Column(sa.BigInteger, nullable=False, index=True)
