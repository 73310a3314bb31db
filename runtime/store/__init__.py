"""The SQLite store: the engine's journal, and the queries that span sessions."""
