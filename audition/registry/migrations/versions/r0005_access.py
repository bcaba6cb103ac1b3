"""Who may see and restart a submission, and where each artifact lies."""

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    pass
