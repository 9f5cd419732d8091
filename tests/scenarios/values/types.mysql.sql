/*
[[case]]
job = { table = "things", where = "n < 4" }
reads = [
  ["SELECT hex(body), western, chinese, big, ratio, took, born, tags, hidden FROM things WHERE n = 1",
   "090A5C00F09F9880|é€|中文|18446744073709551615|1.2345678|-838:59:59|2155|a,c|42"],
  ["SELECT exact FROM things WHERE n = 1", "-12345678901234567890123456789012345.123456789012345678901234567891"],
  ["SELECT body = '', day, drumlin_exact ->> 'day', drumlin_exact ->> 'seen' FROM things WHERE n = 2",
   "true|NULL|2020-05-00|0000-00-00 00:00:00"],
  ["SELECT body, day, seen, drumlin_exact FROM things WHERE n = 3", "NULL|NULL|NULL|NULL"],
]

# Parsed anew, JSON would lose a decimal's zeros and a double's last digit.
[[case]]
job = { table = "documents", where = "n < 200" }
*/
SET sql_mode = '';
CREATE TABLE things (
  n INT AUTO_INCREMENT PRIMARY KEY, body TEXT, western VARCHAR(9) CHARSET latin1, chinese VARCHAR(9) CHARSET gbk,
  big BIGINT UNSIGNED, exact DECIMAL(65, 30), ratio FLOAT, took TIME, born YEAR, tags SET('a', 'b', 'c'),
  shape GEOMETRY, day DATE, seen DATETIME, hidden INT INVISIBLE DEFAULT 7, size ENUM('', 'S'),
  twice BIGINT UNSIGNED AS (big DIV 2) STORED, shouted TEXT AS (upper(body)) VIRTUAL,
  made TIMESTAMP(6) NULL DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6)
  /*M!, host INET4 DEFAULT '10.0.0.1', host6 INET6 DEFAULT '::1', id UUID DEFAULT uuid() */);
INSERT INTO things (body, western, chinese, big, exact, ratio, took, born, tags, shape, day, seen, hidden, size) VALUES
  ('\t\n\\\0😀', 'é€', '中文', 18446744073709551615, -12345678901234567890123456789012345.123456789012345678901234567891,
   1.2345678, '-838:59:59', 2155, 'a,c', ST_GeomFromText('LINESTRING(0.1 1, 2 3)', 4326), '0000-00-00', '1000-01-01', 42, ''),
  ('', x'81', x'a140', 0, 0, 0, 0, 0, '', NULL, '2020-05-00', '0000-00-00', NULL, 'no member');
INSERT INTO things (made) VALUES (NULL), (NULL);

CREATE TABLE documents (n INT PRIMARY KEY, document JSON);
INSERT INTO documents
SELECT n, JSON_OBJECT('price', n * 1.10, 'it''s', JSON_ARRAY(sqrt(n) / 7, true, NULL, '1.0', JSON_OBJECT())) FROM numbers;
