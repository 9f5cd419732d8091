/*
[[case]]
job = { table = "files", where = "n < 1000" }
most_memory_mb = 700
reads = [["SELECT max(octet_length(body)) FROM files", "50000000"]]

# As Unicode this is over max_allowed_packet.
[[case]]
job = { table = "letters", where = "n = 1" }
*/
CREATE TABLE files (n INT PRIMARY KEY, body LONGBLOB);
INSERT INTO files SELECT n, repeat('0123456789', IF(n = 700, 5000000, 1)) FROM numbers;

CREATE TABLE letters (n INT PRIMARY KEY, body LONGTEXT CHARSET latin1);
INSERT INTO letters VALUES (1, repeat(_latin1 x'80', 23000000));
