"""The journal on a SQL database. `sqlite/` and `postgres/` hold what differs between the two."""
