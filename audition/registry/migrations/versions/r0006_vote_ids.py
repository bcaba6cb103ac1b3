"""The votes that each import holds."""

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    pass
