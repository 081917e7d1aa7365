"""The start of the contract branch."""

revision = "c41f7a09d2b6"
down_revision = "start_sfc_nfp"
branch_labels = ("contract",)


def upgrade() -> None:
    pass
