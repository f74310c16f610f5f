-- What was found wrong with the data directory, until the gateway has stopped writes because of it.
CREATE TABLE setbacks (kind TEXT PRIMARY KEY, detail TEXT NOT NULL);

-- Those who come back with an older journal can do nothing until the owner reinstates them.
ALTER TABLE users ADD COLUMN is_suspended INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tokens ADD COLUMN is_suspended INTEGER NOT NULL DEFAULT 0;

-- 'api' or 'mcp'. NULL for a token that was made before tokens had a scope.
ALTER TABLE tokens ADD COLUMN scope TEXT;
