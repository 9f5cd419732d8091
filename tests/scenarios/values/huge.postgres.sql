/*
[[case]]
job = { table = "files", where = "n < 1000" }
most_memory_mb = 700
reads = [["SELECT max(length(body)) FROM files", "50000000"]]
*/
CREATE TABLE files (n int PRIMARY KEY, body text);
INSERT INTO files SELECT n, repeat('0123456789', CASE n WHEN 700 THEN 5000000 ELSE 1 END) FROM numbers;
