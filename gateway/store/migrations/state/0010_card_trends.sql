-- The trends on the card of each write, which outlast history.
CREATE TABLE card_trends (
    number INTEGER PRIMARY KEY,
    write TEXT NOT NULL UNIQUE,
    steady REAL NOT NULL,    -- when it was proposed
    asked INTEGER NOT NULL,  -- a person had to decide it
    due REAL,                -- epoch seconds at which to add what followed; NULL once that is done
    size INTEGER NOT NULL,   -- of `trends`
    trends BLOB NOT NULL     -- JSON
);
CREATE INDEX due_card_trends ON card_trends (due) WHERE due IS NOT NULL;
CREATE INDEX card_trends_by_worth ON card_trends (asked, steady, size);
