/*
# The server's own zone moves neither the cutoff nor any value.
[[case]]
job = { table = "events", age_column = "seen", before = 2024-01-01 }
plan = ["seen < '2024-01-01 00:00:00' (UTC)"]
leaves = { events = "n < 3" }
*/
ALTER DATABASE $account SET TimeZone = 'Pacific/Auckland';
CREATE TABLE events (n int PRIMARY KEY, seen timestamptz NOT NULL);
CREATE INDEX ON events (seen);
INSERT INTO events VALUES (1, '-infinity'), (2, '2023-12-31 23:59:59.999999Z'), (3, '2024-01-01Z'), (4, 'infinity');
