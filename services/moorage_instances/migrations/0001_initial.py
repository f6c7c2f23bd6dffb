import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "ceilings",
        sa.Column("project", sa.String(), nullable=False),
        sa.Column("user_name", sa.String(), nullable=False),
        sa.Column("allowance", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("project", "user_name", name=op.f("pk_ceilings")),
    )
    op.create_table(
        "expenses",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("project", sa.String(), nullable=False),
        sa.Column("user_name", sa.String(), nullable=False),
        sa.Column("price", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_expenses")),
    )
    op.create_index(op.f("ix_expenses_project"), "expenses", ["project"], unique=False)
    op.create_table(
        "fleets",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("current_name", sa.String(), nullable=True),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("spec", sa.LargeBinary(), nullable=False),
        sa.Column("sealed_env", sa.LargeBinary(), nullable=True),
        sa.Column("rents", sa.Boolean(), nullable=False),
        sa.Column("grows", sa.Boolean(), nullable=False),
        sa.Column("goal", sa.BigInteger(), nullable=False),
        sa.Column("goal_until", sa.DateTime(timezone=True), nullable=True),
        sa.Column("failures", sa.BigInteger(), nullable=False),
        sa.Column("refill_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("problem", sa.String(), nullable=False),
        sa.Column("applied_by", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("project", sa.String(), nullable=False),
        sa.Column("message", sa.String(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_fleets")),
        sa.UniqueConstraint("project", "current_name", name=op.f("uq_fleets_project_current_name")),
    )
    op.create_index(op.f("ix_fleets_revision"), "fleets", ["revision"], unique=False)
    op.create_table(
        "tombstones",
        sa.Column("attempt_id", sa.String(), nullable=False),
        sa.Column("time", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("attempt_id", name=op.f("pk_tombstones")),
    )
    op.create_table(
        "host_keys",
        sa.Column("fleet_id", sa.String(), nullable=False),
        sa.Column("place", sa.String(), nullable=False),
        sa.Column("fingerprint", sa.String(), nullable=False),
        sa.Column("algorithm", sa.String(), nullable=False),
        sa.Column("offered", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["fleet_id"], ["fleets.id"], name=op.f("fk_host_keys_fleet_id")),
        sa.PrimaryKeyConstraint("fleet_id", "place", name=op.f("pk_host_keys")),
    )
    op.create_table(
        "instances",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("current_name", sa.String(), nullable=True),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("fleet_id", sa.String(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("backend", sa.String(), nullable=False),
        sa.Column("hostname", sa.String(), nullable=False),
        sa.Column("blocks", sa.BigInteger(), nullable=False),
        sa.Column("held_blocks", sa.BigInteger(), nullable=False),
        sa.Column("drained", sa.Boolean(), nullable=False),
        sa.Column("caution", sa.String(), nullable=False),
        sa.Column("ssh", sa.LargeBinary(), nullable=True),
        sa.Column("sealed_ssh", sa.LargeBinary(), nullable=True),
        sa.Column("ssh_revision", sa.BigInteger(), nullable=False),
        sa.Column("problem", sa.String(), nullable=False),
        sa.Column("setup", sa.LargeBinary(), nullable=True),
        sa.Column("contact", sa.String(), nullable=False),
        sa.Column("hardware", sa.LargeBinary(), nullable=True),
        sa.Column("seen_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("removal_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("forced", sa.Boolean(), nullable=False),
        sa.Column("order_id", sa.String(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("charge", sa.LargeBinary(), nullable=True),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("project", sa.String(), nullable=False),
        sa.Column("message", sa.String(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["fleet_id"], ["fleets.id"], name=op.f("fk_instances_fleet_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_instances")),
        sa.UniqueConstraint("project", "current_name", name=op.f("uq_instances_project_current_name")),
    )
    op.create_index(op.f("ix_instances_fleet_id"), "instances", ["fleet_id"], unique=False)
    op.create_index(op.f("ix_instances_order_id"), "instances", ["order_id"], unique=False)
    op.create_index(op.f("ix_instances_revision"), "instances", ["revision"], unique=False)
    op.create_table(
        "invitations",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("digest", sa.LargeBinary(), nullable=False),
        sa.Column("fleet_id", sa.String(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("spent", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["fleet_id"], ["fleets.id"], name=op.f("fk_invitations_fleet_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_invitations")),
        sa.UniqueConstraint("digest", name=op.f("uq_invitations_digest")),
    )
    op.create_table(
        "orders",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("spec", sa.LargeBinary(), nullable=False),
        sa.Column("trail", sa.LargeBinary(), nullable=False),
        sa.Column("sequence", sa.BigInteger(), nullable=False),
        sa.Column("moved_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("for_fleet", sa.Boolean(), nullable=False),
        sa.Column("released", sa.Boolean(), nullable=False),
        sa.Column("fleet_id", sa.String(), nullable=True),
        sa.Column("to_rent", sa.BigInteger(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("project", sa.String(), nullable=False),
        sa.Column("message", sa.String(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["fleet_id"], ["fleets.id"], name=op.f("fk_orders_fleet_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_orders")),
    )
    op.create_index(op.f("ix_orders_fleet_id_sequence"), "orders", ["fleet_id", "sequence"], unique=False)
    op.create_index(op.f("ix_orders_released"), "orders", ["released"], unique=False)
    op.create_index(op.f("ix_orders_revision"), "orders", ["revision"], unique=False)
    op.create_index(op.f("ix_orders_status"), "orders", ["status"], unique=False)
    op.create_table(
        "holdings",
        sa.Column("instance_id", sa.String(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("unit", sa.String(), nullable=False),
        sa.Column("attempt_id", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["instance_id"], ["instances.id"], name=op.f("fk_holdings_instance_id")),
        sa.PrimaryKeyConstraint("instance_id", "kind", "unit", name=op.f("pk_holdings")),
    )
    op.create_index(op.f("ix_holdings_attempt_id"), "holdings", ["attempt_id"], unique=False)
    op.create_table(
        "machines",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("rental", sa.LargeBinary(), nullable=False),
        sa.Column("region", sa.String(), nullable=False),
        sa.Column("placement_group", sa.String(), nullable=False),
        sa.Column("rented_by", sa.String(), nullable=False),
        sa.Column("user_name", sa.String(), nullable=False),
        sa.Column("deadline", sa.DateTime(timezone=True), nullable=False),
        sa.Column("phase", sa.String(), nullable=False),
        sa.Column("asks", sa.BigInteger(), nullable=False),
        sa.Column("asked_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("machine_id", sa.String(), nullable=False),
        sa.Column("private_ip", sa.String(), nullable=False),
        sa.Column("problem", sa.String(), nullable=False),
        sa.Column("equipped", sa.Boolean(), nullable=False),
        sa.Column("joined", sa.Boolean(), nullable=False),
        sa.Column("idle_since", sa.DateTime(timezone=True), nullable=True),
        sa.Column("owes", sa.Boolean(), nullable=False),
        sa.Column("asleep", sa.Boolean(), nullable=False),
        sa.Column("woken", sa.Boolean(), nullable=False),
        sa.Column("interrupted", sa.Boolean(), nullable=False),
        sa.Column("suspect", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["id"], ["instances.id"], name=op.f("fk_machines_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_machines")),
    )
    op.create_index(op.f("ix_machines_placement_group"), "machines", ["placement_group"], unique=False)
    op.create_index(op.f("ix_machines_rented_by"), "machines", ["rented_by"], unique=False)
