"""SQL databases, through SQLAlchemy: read-only queries, and a table that takes forwards."""
