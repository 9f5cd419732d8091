/*
[[case]]
job = { table = "events", age_column = "seen", before = 2024-01-01 }
plan = ["seen < '2024-01-01 00:00:00' (UTC)"]
leaves = { events = "n = 2" }
stays = { "NULL or zero" = 1 }

[[case]]
job = { table = "events", age_column = "clock", before = 2024-01-01 }
leaves = { events = "n = 2" }
stays = { "NULL or zero" = 1 }
*/
SET sql_mode = '', time_zone = '+13:00';
CREATE TABLE events (n INT PRIMARY KEY, seen TIMESTAMP NOT NULL, clock DATETIME NOT NULL, KEY (seen));
INSERT INTO events VALUES (1, 0, 0), (2, '2024-01-01 12:59:59', '2023-12-31'), (3, '2024-01-01 13:00:00', '2024-01-01');
