"""A database of the last release comes through the migrations whole."""

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from oslo_config import cfg
from oslo_db import options

from sfc_nfp.neutron.server import models

RELEASED = "e7b3d5186a40"
TABLES = (models.VnfProfile, models.PlanSettings, models.Report, models.Handover)
ROWS = {
    "sfc_port_chains": ("c",),
    "sfc_port_pair_groups": ("g",),
    "sfc_nfp_vnf_profiles": ("v", "p", "fw", "", "g", "ids", 1, "{}", "{}", "d", b"\0\xff"),
    "sfc_nfp_plan_settings": ("c", '{"moves": []}'),
    "sfc_nfp_reports": ("c", "h", "2027-01-01", '{"state": "ACTIVE"}'),
}


def migrate(connection, revision):
    config = Config()
    config.set_main_option("script_location", "sfc_nfp.neutron.server:migrations")
    config.set_main_option("recursive_version_locations", "true")
    config.attributes["connection"], config.neutron_config = connection, cfg.ConfigOpts()
    config.neutron_config.register_opts(options.database_opts, "database")
    command.upgrade(config, revision)


def contents(connection):
    return {name: connection.exec_driver_sql(f"select * from {name}").all() for name in ROWS}


@pytest.fixture
def released(database, connect):
    database.exec_driver_sql("create database released character set utf8")
    with connect("released") as connection:
        yield connection
    database.exec_driver_sql("drop database released")


def test_a_released_database_keeps_its_rows_and_gets_the_models_tables(released):
    run = released.exec_driver_sql
    for name in ("sfc_port_chains", "sfc_port_pair_groups"):
        run(f"create table {name} (id varchar(36) primary key)")
    migrate(released, RELEASED)
    for name, row in ROWS.items():
        run(f"insert into {name} values ({', '.join(['%s'] * len(row))})", row)
    before = contents(released)
    migrate(released, "heads")
    assert contents(released) == before and all(before.values())
    stored = sa.inspect(released)
    for table in (each.__table__ for each in TABLES):
        columns = stored.get_columns(table.name)
        assert {each["name"]: each["nullable"] for each in columns} == {
            each.name: each.nullable for each in table.columns
        }
        keys = stored.get_foreign_keys(table.name)
        assert {(f"{e['referred_table']}.id", e["options"]["ondelete"]) for e in keys} == {
            (each.target_fullname, each.ondelete) for each in table.foreign_keys
        }
