import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "allowances",
        sa.Column("id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("given", sa.LargeBinary(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_allowances")),
    )
    op.create_table(
        "answers",
        sa.Column("instance_id", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("instance_id", name=op.f("pk_answers")),
    )
    op.create_table(
        "litter",
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("key", name=op.f("pk_litter")),
    )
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
        sa.Column("purge_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("spec", sa.LargeBinary(), nullable=False),
        sa.Column("sealed_secrets", sa.LargeBinary(), nullable=True),
        sa.Column("sealed_submission", sa.LargeBinary(), nullable=True),
        sa.Column("fingerprint", sa.LargeBinary(), nullable=False),
        sa.Column("submitted_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("failing_since", sa.DateTime(timezone=True), nullable=True),
        sa.Column("failures", sa.BigInteger(), nullable=False),
        sa.Column("is_service", sa.Boolean(), nullable=False),
        sa.Column("is_sweep", sa.Boolean(), nullable=False),
        sa.Column("is_member", sa.Boolean(), nullable=False),
        sa.Column("parent_id", sa.String(), nullable=True),
        sa.Column("replica_num", sa.BigInteger(), nullable=False),
        sa.Column("axes", sa.String(), nullable=False),
        sa.Column("type", sa.String(), nullable=False),
        sa.Column("retries", sa.BigInteger(), nullable=False),
        sa.Column("held_by", sa.String(), nullable=False),
        sa.Column("awaits", sa.String(), nullable=False),
        sa.Column("next_start_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("last_outcome", sa.String(), nullable=True),
        sa.Column("spent", sa.Double(), nullable=False),
        sa.Column("warning", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("project", sa.String(), nullable=False),
        sa.Column("message", sa.String(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_runs")),
        sa.UniqueConstraint("project", "current_name", name=op.f("uq_runs_project_current_name")),
    )
    op.create_index(op.f("ix_runs_deleted_purge_at"), "runs", ["deleted", "purge_at"], unique=False)
    op.create_index(op.f("ix_runs_parent_id_active"), "runs", ["parent_id", "active"], unique=False)
    op.create_index(op.f("ix_runs_parent_id_replica_num"), "runs", ["parent_id", "replica_num"], unique=False)
    op.create_index(op.f("ix_runs_project_active_sequence"), "runs", ["project", "active", "sequence"], unique=False)
    op.create_index(op.f("ix_runs_project_sequence"), "runs", ["project", "sequence"], unique=False)
    op.create_index(op.f("ix_runs_revision"), "runs", ["revision"], unique=False)
    op.create_table(
        "strangers",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("instance_id", sa.String(), nullable=False),
        sa.Column("told", sa.LargeBinary(), nullable=False),
        sa.Column("ended", sa.Boolean(), nullable=False),
        sa.Column("let_go", sa.Boolean(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_strangers")),
    )
    op.create_index(op.f("ix_strangers_instance_id"), "strangers", ["instance_id"], unique=False)
    op.create_table(
        "tallies",
        sa.Column("project", sa.String(), nullable=False),
        sa.Column("user_name", sa.String(), nullable=False),
        sa.Column("type", sa.String(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("runs", sa.BigInteger(), nullable=False),
        sa.Column("retries", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("project", "user_name", "type", "status", name=op.f("pk_tallies")),
    )
    op.create_table(
        "upload_uses",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("project", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("run_id", "digest", name=op.f("pk_upload_uses")),
    )
    op.create_index(op.f("ix_upload_uses_project_digest"), "upload_uses", ["project", "digest"], unique=False)
    op.create_table(
        "uploads",
        sa.Column("project", sa.String(), nullable=False),
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("wanted_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("project", "digest", name=op.f("pk_uploads")),
    )
    op.create_table(
        "usage",
        sa.Column("project", sa.String(), nullable=False),
        sa.Column("user_name", sa.String(), nullable=False),
        sa.Column("gpus", sa.BigInteger(), nullable=False),
        sa.Column("price", sa.Double(), nullable=False),
        sa.Column("gpu_hours", sa.Double(), nullable=False),
        sa.Column("as_of", sa.DateTime(timezone=True), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("project", "user_name", name=op.f("pk_usage")),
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
        sa.Column("preemptible", sa.Boolean(), nullable=False),
        sa.Column("longest", sa.Double(), nullable=True),
        sa.Column("gpus", sa.BigInteger(), nullable=False),
        sa.Column("price", sa.Double(), nullable=False),
        sa.Column("passed", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("heir_id", sa.String(), nullable=True),
        sa.Column("stop_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("rent_round", sa.BigInteger(), nullable=False),
        sa.Column("rent_after", sa.DateTime(timezone=True), nullable=True),
        sa.Column("rent_problem", sa.String(), nullable=False),
        sa.Column("preparations", sa.LargeBinary(), nullable=False),
        sa.Column("queued_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("renting_since", sa.DateTime(timezone=True), nullable=True),
        sa.Column("placed_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("instance_id", sa.String(), nullable=True),
        sa.Column("placement", sa.LargeBinary(), nullable=True),
        sa.Column("sealed_host_env", sa.LargeBinary(), nullable=True),
        sa.Column("assignment_revision", sa.BigInteger(), nullable=True),
        sa.Column("submitted_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("finished_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("closed_at", sa.DateTime(timezone=True), nullable=True),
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
    op.create_table(
        "dependencies",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("upstream_id", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_dependencies_run_id")),
        sa.ForeignKeyConstraint(["upstream_id"], ["runs.id"], name=op.f("fk_dependencies_upstream_id")),
        sa.PrimaryKeyConstraint("run_id", "number", name=op.f("pk_dependencies")),
    )
    op.create_index(op.f("ix_dependencies_upstream_id"), "dependencies", ["upstream_id"], unique=False)
    op.create_table(
        "due",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_due_run_id")),
        sa.PrimaryKeyConstraint("run_id", name=op.f("pk_due")),
    )
    op.create_table(
        "services",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("replicas_started", sa.BigInteger(), nullable=False),
        sa.Column("has_served", sa.Boolean(), nullable=False),
        sa.Column("waits_for_port", sa.Boolean(), nullable=False),
        sa.Column("headline", sa.String(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("record", sa.LargeBinary(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_services_run_id")),
        sa.PrimaryKeyConstraint("run_id", name=op.f("pk_services")),
    )
    op.create_index(op.f("ix_services_due_at"), "services", ["due_at"], unique=False)
    op.create_index(op.f("ix_services_revision"), "services", ["revision"], unique=False)
    op.create_index(op.f("ix_services_waits_for_port"), "services", ["waits_for_port"], unique=False)
    op.create_table(
        "sweeps",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("earlier_id", sa.String(), nullable=True),
        sa.Column("indexes", sa.LargeBinary(), nullable=True),
        sa.Column("shape", sa.LargeBinary(), nullable=False),
        sa.Column("log_quota", sa.BigInteger(), nullable=False),
        sa.Column("total", sa.BigInteger(), nullable=False),
        sa.Column("made", sa.BigInteger(), nullable=False),
        sa.Column("done", sa.BigInteger(), nullable=False),
        sa.Column("failed", sa.BigInteger(), nullable=False),
        sa.Column("stopped", sa.BigInteger(), nullable=False),
        sa.Column("problem", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_sweeps_run_id")),
        sa.PrimaryKeyConstraint("run_id", name=op.f("pk_sweeps")),
    )
    op.create_table(
        "versions",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("spec", sa.LargeBinary(), nullable=False),
        sa.Column("sealed_secrets", sa.LargeBinary(), nullable=True),
        sa.Column("sealed_submission", sa.LargeBinary(), nullable=True),
        sa.Column("user_id", sa.String(), nullable=False),
        sa.Column("user_name", sa.String(), nullable=False),
        sa.Column("admin", sa.Boolean(), nullable=False),
        sa.Column("never_ready", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_versions_run_id")),
        sa.PrimaryKeyConstraint("run_id", "number", name=op.f("pk_versions")),
    )
    op.create_table(
        "replicas",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("attempt_id", sa.String(), nullable=False),
        sa.Column("service_id", sa.String(), nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("group", sa.String(), nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("template", sa.LargeBinary(), nullable=False),
        sa.Column("live", sa.Boolean(), nullable=False),
        sa.Column("health", sa.LargeBinary(), nullable=False),
        sa.Column("port", sa.BigInteger(), nullable=False),
        sa.Column("fixed_port", sa.Boolean(), nullable=False),
        sa.Column("was_ready", sa.Boolean(), nullable=False),
        sa.Column("unready_since", sa.DateTime(timezone=True), nullable=True),
        sa.Column("routed", sa.Boolean(), nullable=False),
        sa.Column("farewell", sa.String(), nullable=False),
        sa.Column("drain_until", sa.DateTime(timezone=True), nullable=True),
        sa.Column("drained", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["attempt_id"], ["attempts.id"], name=op.f("fk_replicas_attempt_id")),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_replicas_run_id")),
        sa.PrimaryKeyConstraint("run_id", name=op.f("pk_replicas")),
    )
    op.create_index(op.f("ix_replicas_attempt_id"), "replicas", ["attempt_id"], unique=False)
    op.create_index(op.f("ix_replicas_port"), "replicas", ["port"], unique=False)
    op.create_index(op.f("ix_replicas_service_id"), "replicas", ["service_id"], unique=False)
