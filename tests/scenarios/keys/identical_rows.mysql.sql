/*
[[case]]
job = { table = "events", where = "n <> 2" }
refused = ["events has no primary key", "ADD COLUMN row_id"]

# The advice works.
[[case]]
given = "ALTER TABLE events ADD COLUMN row_id BIGINT UNSIGNED NOT NULL AUTO_INCREMENT INVISIBLE UNIQUE"
job = { table = "events", where = "n <> 2" }
*/
CREATE TABLE events (n INT, kind TEXT);
INSERT INTO events SELECT n % 3, 'same' FROM numbers WHERE n < 10;
