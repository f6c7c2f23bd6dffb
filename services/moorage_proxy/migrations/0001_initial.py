import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "dials",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("instance_id", sa.String(), nullable=False),
        sa.Column("attempt_id", sa.String(), nullable=False),
        sa.Column("replica", sa.String(), nullable=False),
        sa.Column("target", sa.LargeBinary(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_dials")),
    )
    op.create_index(op.f("ix_dials_expires_at"), "dials", ["expires_at"], unique=False)
    op.create_index(op.f("ix_dials_instance_id_revision"), "dials", ["instance_id", "revision"], unique=False)
    op.create_table(
        "gateways",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("project", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("domain", sa.String(), nullable=False),
        sa.Column("submitted_domain", sa.String(), nullable=False),
        sa.Column("is_default", sa.Boolean(), nullable=False),
        sa.Column("spec", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_gateways")),
        sa.UniqueConstraint("domain", name=op.f("uq_gateways_domain")),
        sa.UniqueConstraint("project", "name", name=op.f("uq_gateways_project_name")),
    )
    op.create_table(
        "certificates",
        sa.Column("hostname", sa.String(), nullable=False),
        sa.Column("gateway_id", sa.String(), nullable=False),
        sa.Column("chain", sa.String(), nullable=False),
        sa.Column("sealed_key", sa.LargeBinary(), nullable=True),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("problem", sa.String(), nullable=False),
        sa.Column("failures", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["gateway_id"], ["gateways.id"], name=op.f("fk_certificates_gateway_id")),
        sa.PrimaryKeyConstraint("hostname", name=op.f("pk_certificates")),
    )
    op.create_index(op.f("ix_certificates_gateway_id"), "certificates", ["gateway_id"], unique=False)
    op.create_table(
        "envoys",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("gateway_id", sa.String(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["gateway_id"], ["gateways.id"], name=op.f("fk_envoys_gateway_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_envoys")),
    )
    op.create_index(op.f("ix_envoys_gateway_id"), "envoys", ["gateway_id"], unique=False)
