/*
# One trigger stamps an order, and another adds up its items. Correcting either sets off ON UPDATE.
[[case]]
job = { table = "orders", where = "n < 3" }
leaves = { orders = "n < 3", items = "n < 3" }

# This trigger undoes each correction, so the rows stay in the archive.
[[case]]
job = { table = "orders", where = "n < 3" }
leaves = { orders = "n < 3", items = "n < 3" }
obstacle.sql = "CREATE TRIGGER again BEFORE UPDATE ON orders FOR EACH ROW SET NEW.stamp = now()"
obstacle.undo = "DROP TRIGGER again"
obstacle.stays = { "a trigger" = 2 }
obstacle.archived = { orders = 2, items = 2 }
*/
CREATE TABLE orders (n INT PRIMARY KEY, stamp DATETIME, total INT, touched TIMESTAMP NULL ON UPDATE CURRENT_TIMESTAMP);
CREATE TABLE items (n INT PRIMARY KEY, FOREIGN KEY (n) REFERENCES orders (n));
INSERT INTO orders SELECT n, '2020-01-01', 1, '2020-01-02' FROM numbers WHERE n <= 3;
INSERT INTO items SELECT n FROM orders;
CREATE TRIGGER stamp BEFORE INSERT ON orders FOR EACH ROW SET NEW.stamp = now();
CREATE TRIGGER add_up AFTER INSERT ON items FOR EACH ROW UPDATE orders SET total = total + 1 WHERE n = NEW.n;
