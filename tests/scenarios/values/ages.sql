/*
# The cutoff itself is not old, and no age column has an index.
[[case]]
job = { table = "events", age_column = "day", before = 2024-01-01 }
plan = ["day < '2024-01-01"]
leaves = { events = "n < 3" }
stays = { "NULL or zero" = 1 }

[[case]]
job = { table = "events", age_column = "clock", before = 2023-12-31T15:00:00Z, time_zone = "Asia/Tokyo" }
plan = ["clock < '2024-01-01 00:00:00'", "Asia/Tokyo"]
leaves = { events = "n < 3" }
stays = { "NULL or zero" = 1 }

[[case]]
job = { table = "events", age_column = "seconds", before = 2024-01-01, age_unit = "seconds" }
plan = ["seconds < 1704067200"]
leaves = { events = "n < 3" }
stays = { "NULL or zero" = 1 }
reads = [["SELECT drumlin_year, drumlin_month FROM events WHERE n = 2", "2023|12"]]

[[case]]
job = { table = "events", age_column = "millis", before = 2024-01-01, age_unit = "milliseconds" }
leaves = { events = "n < 3" }
stays = { "NULL or zero" = 1 }

[[case]]
job = { table = "events", age_column = "seconds", before = 2024-01-01 }
refused = ["age_unit"]
exit_code = 2

# In the wrong unit every row would look old, even where the newest rows have no age to show it.
[[case]]
given = "INSERT INTO events (n) SELECT n + 10 FROM numbers"
job = { table = "events", age_column = "seconds", before = 2024-01-01, age_unit = "milliseconds" }
refused = ["correct age_unit"]
exit_code = 2
*/
CREATE TABLE events (n INT NOT NULL PRIMARY KEY, day DATE, clock $datetime, seconds INT, millis BIGINT);
INSERT INTO events VALUES
  (1, '1960-01-01', '1960-01-01 00:00:00', -315619200, -315619200000),
  (2, '2023-12-31', '2023-12-31 23:59:59', 1704067199, 1704067199999),
  (3, '2024-01-01', '2024-01-01 00:00:00', 1704067200, 1704067200000),
  (4, NULL, NULL, 0, NULL);
