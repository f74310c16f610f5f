-- What the stream lane handled in each hour, so that the overview's figures outlast a restart.
CREATE TABLE throughput (
    hour INTEGER PRIMARY KEY,  -- its start, in epoch seconds
    samples INTEGER NOT NULL,
    triggered INTEGER NOT NULL,
    shed INTEGER NOT NULL
);

CREATE INDEX runs_by_time ON runs (status, created);
