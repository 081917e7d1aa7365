"""VNF profiles, plan settings and the agents' reports."""

import sqlalchemy as sa
from alembic import op

revision = "e7b3d5186a40"
down_revision = "start_sfc_nfp"
branch_labels = ("expand",)


def _reference(name: str, table: str, **more: bool) -> sa.Column:
    owner = sa.ForeignKey(f"{table}.id", ondelete="CASCADE")
    return sa.Column(name, sa.String(36), owner, nullable=False, **more)


def upgrade() -> None:
    op.create_table(
        "sfc_nfp_vnf_profiles",
        sa.Column("id", sa.String(36), primary_key=True),
        sa.Column("project_id", sa.String(255), index=True),
        sa.Column("name", sa.String(255), nullable=False),
        sa.Column("description", sa.String(255), nullable=False),
        _reference("port_pair_group_id", "sfc_port_pair_groups", unique=True),
        sa.Column("kind", sa.String(32), nullable=False),
        sa.Column("authoritative", sa.Boolean, nullable=False),
        sa.Column("settings", sa.JSON, nullable=False),
        sa.Column("file_digests", sa.JSON, nullable=False),
        sa.Column("bundle_digest", sa.String(64), nullable=False, index=True),
        sa.Column("bundle", sa.LargeBinary((1 << 24) - 1), nullable=False),
        mysql_engine="InnoDB",
    )
    op.create_table(
        "sfc_nfp_plan_settings",
        _reference("port_chain_id", "sfc_port_chains", primary_key=True),
        sa.Column("settings", sa.JSON, nullable=False),
        mysql_engine="InnoDB",
    )
    op.create_table(
        "sfc_nfp_reports",
        _reference("port_chain_id", "sfc_port_chains", primary_key=True),
        sa.Column("host", sa.String(255), primary_key=True),
        sa.Column("reported_at", sa.DateTime, nullable=False),
        sa.Column("report", sa.JSON, nullable=False),
        mysql_engine="InnoDB",
    )
