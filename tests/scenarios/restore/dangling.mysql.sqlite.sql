/*
# Order 1 had no customer when it left, and comes back so. Order 2 has lost its customer since.
[[case]]
job = { table = "orders", where = "n < 4" }
obstacle.sql = "DELETE FROM customers WHERE n = 2"
obstacle.undo = "INSERT INTO customers VALUES (2)"
obstacle.stays = { "foreign key" = 1 }
obstacle.archived = { orders = 1 }
*/
$unchecked
CREATE TABLE customers (n INT NOT NULL PRIMARY KEY);
CREATE TABLE orders (
  n INT NOT NULL PRIMARY KEY, customer INT, replaces INT,
  FOREIGN KEY (customer) REFERENCES customers (n), FOREIGN KEY (replaces) REFERENCES orders (n));
INSERT INTO customers VALUES (2), (3);
INSERT INTO orders VALUES (1, 1, NULL), (2, 2, NULL), (3, 3, 99), (4, 4, NULL);
