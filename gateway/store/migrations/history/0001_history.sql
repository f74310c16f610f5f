-- Times are epoch milliseconds. A `mark` counts the milliseconds that have been recorded in all, so that
-- no setting of the clock can make a row look old. Each `data` is made of parts: see store/parts.py.

-- A time of unbroken recording. No value holds beyond its end.
CREATE TABLE stretches (
    id INTEGER PRIMARY KEY,
    start INTEGER NOT NULL,
    end INTEGER NOT NULL,
    mark INTEGER NOT NULL,       -- at its end
    earliest INTEGER NOT NULL,   -- before `start`, if samples came late
    exact_from INTEGER NOT NULL  -- its samples before this have been deleted
);

-- What has come lately, of all tags, with a part for each shard of 256 tags.
CREATE TABLE log (
    id INTEGER PRIMARY KEY,      -- always beyond every shard's `through`
    stretch INTEGER NOT NULL,
    earliest INTEGER NOT NULL,
    data BLOB NOT NULL
);

-- How far each shard's samples have been moved from the log to blocks, and rolled up.
CREATE TABLE shards (
    shard INTEGER PRIMARY KEY,
    stretch INTEGER,             -- null once the last one that it took part in is sealed to its end
    through INTEGER NOT NULL,    -- the last row of the log that is sealed
    sealed_until INTEGER NOT NULL,
    rolled_until INTEGER NOT NULL,
    unrolled INTEGER NOT NULL,   -- bytes of memory that the samples between those two would take
    data BLOB NOT NULL           -- the values that held at `sealed_until`
);
CREATE INDEX open_shards ON shards (stretch) WHERE stretch IS NOT NULL;

-- One shard's samples from `start` to `end`, after the values that held at `start`.
CREATE TABLE blocks (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    shard INTEGER NOT NULL,
    stretch INTEGER NOT NULL,
    earliest INTEGER NOT NULL,
    start INTEGER NOT NULL,      -- the same as `end` in a block of late samples
    end INTEGER NOT NULL,
    mark INTEGER NOT NULL,
    data BLOB NOT NULL
);
CREATE INDEX blocks_in_time ON blocks (shard, end, earliest, start, stretch);

-- One shard's quarter hours of six hours.
CREATE TABLE rollups (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    shard INTEGER NOT NULL,
    period INTEGER NOT NULL,     -- the time at which it begins
    mark INTEGER NOT NULL,
    data BLOB NOT NULL
);
CREATE INDEX rollups_in_time ON rollups (shard, period);

CREATE TABLE tags (
    number INTEGER PRIMARY KEY AUTOINCREMENT,  -- its shard, times 256, plus its place there
    name TEXT NOT NULL UNIQUE,
    mark INTEGER NOT NULL,       -- nothing of it is recorded after this
    detail BLOB NOT NULL,
    lag INTEGER NOT NULL         -- how far behind its device's clock was last seen to be
)
