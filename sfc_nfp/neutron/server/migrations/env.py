"""Alembic runs this file."""

from alembic import context
from neutron.db.migration.connection import DBConnection

VERSION_TABLE = "alembic_version_sfc_nfp"


def _migrate(**how: object) -> None:
    context.configure(version_table=VERSION_TABLE, **how)
    with context.begin_transaction():
        context.run_migrations()


database = context.config.neutron_config.database
if context.is_offline_mode():
    _migrate(url=database.connection or None, dialect_name=database.engine or None)
else:
    with DBConnection(database.connection, context.config.attributes.get("connection")) as opened:
        _migrate(connection=opened)
