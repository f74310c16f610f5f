-- Failed and shed runs that no stored notice tells of yet.
CREATE TABLE untold_losses (
    pipeline TEXT NOT NULL,
    happened TEXT NOT NULL,  -- such as "shed"
    count INTEGER NOT NULL,
    detail TEXT NOT NULL,    -- of the latest
    run TEXT,
    PRIMARY KEY (pipeline, happened)
);
