"""The root of both branches."""

revision = "start_sfc_nfp"
down_revision = None


def upgrade() -> None:
    pass
