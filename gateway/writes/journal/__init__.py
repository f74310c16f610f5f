"""What is kept in journal.db: each write, the audit trail, and what the guard remembers."""
