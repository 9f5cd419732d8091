/*
# Ties on the first column lie across the edges of chunks.
[[case]]
job = { table = "composite", where = "n % 5 <> 0" }
plan = ["(shop, id)"]

# Negative keys, 0, and gaps that no walk by counting could cross.
[[case]]
job = { table = "sparse", where = "n <> 7" }

# The nullable unique index is no key.
[[case]]
job = { table = "unique_only", where = "n % 5 <> 0" }
plan = ["by_code (code)"]
*/
CREATE TABLE composite (n INT, shop INT NOT NULL, id INT NOT NULL, PRIMARY KEY (shop, id));
INSERT INTO composite SELECT n, n % 3, n % 499 FROM numbers;

CREATE TABLE sparse (n INT, id BIGINT NOT NULL PRIMARY KEY);
INSERT INTO sparse SELECT n, n - 600 FROM numbers;
INSERT INTO sparse VALUES (-1, 9223372036854775807), (-2, -9223372036854775807 - 1);

CREATE TABLE unique_only (n INT, alias INT, code VARCHAR(20) NOT NULL);
CREATE UNIQUE INDEX by_alias ON unique_only (alias);
CREATE UNIQUE INDEX by_code ON unique_only (code);
INSERT INTO unique_only SELECT n, NULL, concat('c', n) FROM numbers;
