/*
# Composite foreign keys, five deep, one of them from another schema and with its columns in another order.
[[case]]
job = { table = "orders", where = "n % 3 = 0" }
leaves = { orders = "n % 3 = 0", items = "n % 3 = 0", "$other.items" = "n % 3 = 0", parcels = "n % 3 = 0", scans = "n % 6 = 0" }
*/
CREATE SCHEMA $other;
CREATE TABLE orders (n INT, shop VARCHAR(9), id INT, PRIMARY KEY (shop, id));
CREATE TABLE items (
  n INT, shop VARCHAR(9), id INT, PRIMARY KEY (n, shop),
  FOREIGN KEY (shop, id) REFERENCES orders (shop, id) ON DELETE CASCADE);
CREATE TABLE $other.items (
  shop VARCHAR(9), n INT PRIMARY KEY, code INT, UNIQUE (code, n));
CREATE TABLE parcels (n INT PRIMARY KEY, code INT, FOREIGN KEY (code, n) REFERENCES $other.items (code, n));
CREATE TABLE scans (n INT PRIMARY KEY, parcel INT, FOREIGN KEY (parcel) REFERENCES parcels (n) ON DELETE CASCADE);
ALTER TABLE $other.items ADD FOREIGN KEY (n, shop) REFERENCES $main.items (n, shop);
INSERT INTO orders SELECT n, concat('s', n % 2), n FROM numbers WHERE n < 100;
INSERT INTO items SELECT n, shop, id FROM orders;
INSERT INTO $other.items SELECT shop, n, -n FROM orders;
INSERT INTO parcels SELECT n, -n FROM orders;
INSERT INTO scans SELECT n, CASE n % 2 WHEN 0 THEN n END FROM orders;
