/*
# Each family has roots in several chunks, and moves once.
[[case]]
job = { table = "orders", where = "n <> 1300", links = ["audit.subject -> orders.n"] }
plan = ["no foreign key covers all of audit(subject)", "audit(subject) has no index", "CREATE INDEX"]
leaves = { orders = "n % 400 <> 100", audit = "n % 400 <> 100" }
stays = { "does not match" = 3 }
*/
CREATE TABLE orders (n INT NOT NULL PRIMARY KEY, replaces INT, FOREIGN KEY (replaces) REFERENCES orders (n) ON DELETE CASCADE);
CREATE TABLE audit (n INT NOT NULL PRIMARY KEY, subject BIGINT);
INSERT INTO orders (n) SELECT n FROM numbers;
UPDATE orders SET replaces = n - 400 WHERE n > 400;
INSERT INTO audit SELECT n, n FROM numbers;
