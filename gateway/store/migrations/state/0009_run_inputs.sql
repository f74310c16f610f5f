-- The large results that a run began with. A run's row is rewritten at each step, and this is not.
CREATE TABLE run_inputs (
    run INTEGER PRIMARY KEY REFERENCES runs (number) ON DELETE CASCADE,
    results BLOB NOT NULL  -- JSON, by node
);
