"""A PostgreSQL role for each service, which reads and writes the rows of its own schema and nothing else."""

from typing import Any

from psycopg import sql
from sqlalchemy import Connection, func, select, text

from moorage.errors import FailedPrecondition

# The tables stay their maker's. Giving them away would need a membership that managed servers grant in different ways.
_GRANTS = (
    "ALTER ROLE {role} LOGIN PASSWORD {verifier}",
    "GRANT CONNECT ON DATABASE {database} TO {role}",
    "GRANT USAGE ON SCHEMA {role} TO {role}",
    "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {role} TO {role}",
    "GRANT USAGE ON ALL SEQUENCES IN SCHEMA {role} TO {role}",
    "ALTER DEFAULT PRIVILEGES IN SCHEMA {role} GRANT SELECT, INSERT, UPDATE, DELETE ON TABLES TO {role}",
    "ALTER DEFAULT PRIVILEGES IN SCHEMA {role} GRANT USAGE ON SEQUENCES TO {role}",
)
_OTHER_DATABASE = text("""
    SELECT datname FROM pg_shdepend JOIN pg_database ON pg_database.oid = dbid
    WHERE refobjid = to_regrole(:role) AND datname <> current_database()
""")


def grant(connection: Connection, role: str, password: str) -> None:
    """Makes or updates the role, for the schema of the same name."""
    if other := connection.scalar(_OTHER_DATABASE, {"role": role}):
        raise FailedPrecondition(
            f"The role {role} serves the database `{other}`, and a server's databases share their roles. "
            f"Use another server, or run `DROP OWNED BY {role}` in `{other}` if that installation is gone."
        )
    driver: Any = connection.connection.driver_connection
    terms = {
        "role": sql.Identifier(role),
        "database": sql.Identifier(driver.info.dbname),
        # Hashed here, so that the server's log of statements never has the password.
        "verifier": driver.pgconn.encrypt_password(password.encode(), role.encode(), b"scram-sha-256").decode(),
    }
    is_new = connection.scalar(select(func.to_regrole(role))) is None
    for template in ("CREATE ROLE {role}",) * is_new + _GRANTS:
        statement = sql.SQL(template).format(**terms).as_string(driver)
        connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
