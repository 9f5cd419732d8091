/*
# A live row has taken the key of one item, and a customer has gone. Their whole families stay in the archive.
[[case]]
job = { table = "orders", where = "n < 100" }
leaves = { orders = "n < 100", items = "of_order < 100" }
obstacle.sql = "INSERT INTO items VALUES (7, 100); DELETE FROM customers WHERE n = 50"
obstacle.undo = "DELETE FROM items WHERE n = 7; INSERT INTO customers VALUES (50)"
obstacle.stays = { "same unique key" = 1, "foreign key" = 1 }
obstacle.archived = { orders = 2, items = 4 }
*/
CREATE TABLE customers (n INT NOT NULL PRIMARY KEY);
CREATE TABLE orders (n INT NOT NULL PRIMARY KEY, customer INT, FOREIGN KEY (customer) REFERENCES customers (n));
CREATE TABLE items (n INT NOT NULL PRIMARY KEY, of_order INT, FOREIGN KEY (of_order) REFERENCES orders (n));
INSERT INTO customers SELECT n FROM numbers WHERE n <= 100;
INSERT INTO orders SELECT n, n FROM customers;
INSERT INTO items SELECT n, n FROM orders UNION ALL SELECT -n, n FROM orders;
