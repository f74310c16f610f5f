-- When each write was proposed, in epoch seconds, for lists and counts over a period.
CREATE INDEX writes_by_time ON writes (json_extract(CAST(record AS TEXT), '$.created[0]'), state);
