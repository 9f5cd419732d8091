/*
# A text that names its own offset is not in the job's zone.
[[case]]
job = { table = "events", age_column = "seen", before = 2024-01-01, time_zone = "Asia/Tokyo", age_unit = "seconds" }
leaves = { events = "n < 10" }
stays = { "NULL or zero" = 2 }
*/
CREATE TABLE events (n INTEGER PRIMARY KEY, seen);
INSERT INTO events VALUES
  (1, '2023-12-31'), (2, '2023-12-31T23:59:59.5'), (3, '2023-12-31T14:59:59Z'), (4, '2023-12-31 09:59:59-05:00'),
  (5, 1704034799), (11, '2024-01-01'), (12, '2023-12-31T15:00:00Z'), (13, '2024-01-01T00:00:00+09:00'),
  (14, 1704034800), (15, '31/12/2020'), (16, '0000-00-00');
