"""The chains that go to OpenDaylight."""

import sqlalchemy as sa
from alembic import op

revision = "5a90c2e4f713"
down_revision = "e7b3d5186a40"


def upgrade() -> None:
    chain = sa.ForeignKey("sfc_port_chains.id", ondelete="SET NULL")
    op.create_table(
        "sfc_nfp_handovers",
        sa.Column("name", sa.String(32), primary_key=True),
        sa.Column("port_chain_id", sa.String(36), chain, unique=True),
        sa.Column("sequence", sa.BigInteger, nullable=False),
        sa.Column("revision", sa.String(32), nullable=False),
        sa.Column("handover", sa.JSON, nullable=False),
        sa.Column("sent", sa.Boolean, nullable=False),
        sa.Column("state", sa.String(16), nullable=False),
        sa.Column("reason", sa.JSON, nullable=False),
        sa.Column("due_at", sa.BigInteger, nullable=False, index=True),
        mysql_engine="InnoDB",
    )
