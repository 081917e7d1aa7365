"""The alembic branches that `neutron-db-manage` runs as the subproject sfc-nfp."""
