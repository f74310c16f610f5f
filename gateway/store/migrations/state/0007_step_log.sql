-- The state of steps that hold much and change little at a time: for each a snapshot, then its news.
-- It has no index, which would be one more page to write in every commit.
CREATE TABLE step_log (
    number INTEGER PRIMARY KEY,
    pipeline TEXT NOT NULL,
    step TEXT NOT NULL,
    kind TEXT NOT NULL,
    entry BLOB NOT NULL  -- zlib
);

-- The bytes of topics and payloads in a row whose reports are under zlib. NULL in a row that is not.
ALTER TABLE outbox ADD COLUMN size INTEGER;
