/*
[[case]]
job = { table = "things", where = "n < 4" }
reads = [
  ["SELECT amount, price, hex(body), seen, twice, drumlin_exact FROM things WHERE n = 1",
   "7|12.5|090A5C00F09F9880|2020-01-01 10:00:00|2|NULL"],
  ["SELECT amount, body = '', seen, drumlin_exact ->> 'amount' FROM things WHERE n = 2", "NULL|true|1577836800|'seven'"],
]

[[case]]
job = { table = "strict", where = "n < 4" }
*/
CREATE TABLE things (
  n INTEGER PRIMARY KEY AUTOINCREMENT, amount INTEGER, price DECIMAL(10, 2), body TEXT, seen DATETIME, raw BLOB,
  twice INT AS (n * 2) STORED, shouted TEXT AS (upper(body)), made TEXT DEFAULT CURRENT_TIMESTAMP);
INSERT INTO things (amount, price, body, seen, raw, made) VALUES
  (7, 12.5, char(9, 10, 92, 0) || '😀', '2020-01-01 10:00:00', x'', '2001-01-01'),
  ('seven', 9007199254740993, '', 1577836800, 'text', NULL),
  (1.5, 'free', CAST(x'ff' AS TEXT), 2458849.5, 3, NULL),
  (NULL, NULL, NULL, NULL, NULL, NULL);

CREATE TABLE strict (n INTEGER PRIMARY KEY, anything ANY) STRICT;
INSERT INTO strict VALUES (1, '007'), (2, 7.0), (3, x'07'), (4, 7);
