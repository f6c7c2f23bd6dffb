import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "logs",
        sa.Column("attempt_id", sa.String(), nullable=False),
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("instance_id", sa.String(), nullable=False),
        sa.Column("quota", sa.BigInteger(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("packed_size", sa.BigInteger(), nullable=False),
        sa.Column("loose_segments", sa.BigInteger(), nullable=False),
        sa.Column("resume_point", sa.LargeBinary(), nullable=False),
        sa.Column("aging_since", sa.DateTime(timezone=True), nullable=True),
        sa.Column("expired_at", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("attempt_id", name=op.f("pk_logs")),
    )
    op.create_index(op.f("ix_logs_aging_since"), "logs", ["aging_since"], unique=False)
    op.create_index(op.f("ix_logs_loose_segments"), "logs", ["loose_segments"], unique=False)
    op.create_index(op.f("ix_logs_run_id"), "logs", ["run_id"], unique=False)
    op.create_table(
        "segments",
        sa.Column("attempt_id", sa.String(), nullable=False),
        sa.Column("stop", sa.BigInteger(), nullable=False),
        sa.Column("start", sa.BigInteger(), nullable=False),
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("newlines", sa.BigInteger(), nullable=False),
        sa.Column("last_time_ns", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["attempt_id"], ["logs.attempt_id"], name=op.f("fk_segments_attempt_id")),
        sa.PrimaryKeyConstraint("attempt_id", "stop", name=op.f("pk_segments")),
    )
