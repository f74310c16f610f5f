-- Alarms whose run came to nothing. Their trigger is yet to send them once more.
CREATE TABLE lost_alarms (
    pipeline TEXT NOT NULL,
    node TEXT NOT NULL,     -- where the run began
    subject TEXT NOT NULL,  -- what the alarm is about, such as a tag
    alarm TEXT NOT NULL,    -- the trigger's key for it
    PRIMARY KEY (pipeline, node, subject)
) WITHOUT ROWID;

-- The worst cases of the period's calls that were sent and never answered. Only some of that is charged.
ALTER TABLE spend ADD COLUMN unanswered_tokens INTEGER NOT NULL DEFAULT 0;
ALTER TABLE spend ADD COLUMN unanswered_usd REAL NOT NULL DEFAULT 0;
