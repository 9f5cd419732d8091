/*
# Only one partition of payments has the foreign key, yet none is left with orphans. Payments have no key.
[[case]]
job = { table = "orders", where = "n % 5 <> 0" }
plan = ["no foreign key covers all of payments(of_order)"]
leaves = { orders = "n % 5 <> 0", payments = "n % 5 <> 0" }

# Rows of different partitions share their places.
[[case]]
job = { table = "payments", where = "n % 5 <> 0" }

# The same rows would be in the tree twice, and young ones would leave as children.
[[case]]
given = "ALTER TABLE orders ADD replaces int REFERENCES orders; UPDATE orders SET replaces = 1 WHERE n = 5"
job = { table = "orders_low", where = "n = 1" }
refused = ["orders_low is a partition of orders"]
*/
CREATE TABLE orders (n int PRIMARY KEY) PARTITION BY RANGE (n);
CREATE TABLE orders_low PARTITION OF orders FOR VALUES FROM (0) TO (700);
CREATE TABLE orders_high PARTITION OF orders DEFAULT;
CREATE TABLE payments (n int, of_order int, kind int) PARTITION BY LIST (kind);
CREATE TABLE payments_0 PARTITION OF payments FOR VALUES IN (0);
CREATE TABLE payments_1 (kind int, of_order int, n int);
ALTER TABLE payments ATTACH PARTITION payments_1 FOR VALUES IN (1);
ALTER TABLE payments_0 ADD FOREIGN KEY (of_order) REFERENCES orders;
INSERT INTO orders SELECT n FROM numbers;
INSERT INTO payments SELECT n, n, n % 2 FROM numbers;
