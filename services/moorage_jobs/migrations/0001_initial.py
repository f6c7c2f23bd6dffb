import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("current_name", sa.String(), nullable=True),
        sa.Column("sequence", sa.BigInteger(), nullable=False),
        sa.Column("user_id", sa.String(), nullable=False),
        sa.Column("user_name", sa.String(), nullable=False),
        sa.Column("nodes", sa.BigInteger(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("reason", sa.String(), nullable=False),
        sa.Column("active", sa.Boolean(), nullable=False),
        sa.Column("deleted", sa.Boolean(), nullable=False),
        sa.Column("spec", sa.LargeBinary(), nullable=False),
        sa.Column("sealed_secrets", sa.LargeBinary(), nullable=True),
        sa.Column("fingerprint", sa.LargeBinary(), nullable=False),
        sa.Column("submitted_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("failing_since", sa.DateTime(timezone=True), nullable=True),
        sa.Column("failures", sa.BigInteger(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("project", sa.String(), nullable=False),
        sa.Column("message", sa.String(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_runs")),
        sa.UniqueConstraint("project", "current_name", name=op.f("uq_runs_project_current_name")),
    )
    op.create_index(op.f("ix_runs_project_active_sequence"), "runs", ["project", "active", "sequence"], unique=False)
    op.create_index(op.f("ix_runs_project_sequence"), "runs", ["project", "sequence"], unique=False)
    op.create_index(op.f("ix_runs_revision"), "runs", ["revision"], unique=False)
    op.create_table(
        "uploads",
        sa.Column("project", sa.String(), nullable=False),
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("project", "digest", name=op.f("pk_uploads")),
    )
    op.create_table(
        "attempts",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("job_num", sa.BigInteger(), nullable=False),
        sa.Column("latest", sa.Boolean(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("reason", sa.String(), nullable=False),
        sa.Column("shape", sa.LargeBinary(), nullable=False),
        sa.Column("priority", sa.BigInteger(), nullable=False),
        sa.Column("sequence", sa.BigInteger(), nullable=False),
        sa.Column("not_before", sa.DateTime(timezone=True), nullable=True),
        sa.Column("give_up_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("has_volumes", sa.Boolean(), nullable=False),
        sa.Column("rent_round", sa.BigInteger(), nullable=False),
        sa.Column("rent_after", sa.DateTime(timezone=True), nullable=True),
        sa.Column("rent_problem", sa.String(), nullable=False),
        sa.Column("preparations", sa.LargeBinary(), nullable=False),
        sa.Column("placed_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("instance_id", sa.String(), nullable=True),
        sa.Column("placement", sa.LargeBinary(), nullable=True),
        sa.Column("sealed_host_env", sa.LargeBinary(), nullable=True),
        sa.Column("assignment_revision", sa.BigInteger(), nullable=True),
        sa.Column("submitted_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("finished_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("exit_code", sa.BigInteger(), nullable=True),
        sa.Column("folder", sa.String(), nullable=False),
        sa.Column("log_quota", sa.BigInteger(), nullable=False),
        sa.Column("log_size", sa.BigInteger(), nullable=True),
        sa.Column("log_dropped", sa.BigInteger(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("project", sa.String(), nullable=False),
        sa.Column("message", sa.String(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_attempts_run_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_attempts")),
        sa.UniqueConstraint("run_id", "number", "job_num", name=op.f("uq_attempts_run_id_number_job_num")),
    )
    op.create_index(
        op.f("ix_attempts_instance_id_assignment_revision"),
        "attempts",
        ["instance_id", "assignment_revision"],
        unique=False,
    )
    op.create_index(op.f("ix_attempts_revision"), "attempts", ["revision"], unique=False)
    op.create_index(
        op.f("ix_attempts_status_project_priority_sequence"),
        "attempts",
        ["status", "project", "priority", "sequence"],
        unique=False,
    )
