/*
[[case]]
job = { table = "files", where = "n < 1000" }
most_memory_mb = 700
reads = [["SELECT max(octet_length(body)) FROM files", "50000000"]]
*/
CREATE TABLE files (n INTEGER PRIMARY KEY, body BLOB);
INSERT INTO files SELECT n, zeroblob(iif(n = 700, 50000000, 10)) FROM numbers;
