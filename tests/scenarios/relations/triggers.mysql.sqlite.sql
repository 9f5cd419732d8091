/*
[[case]]
job = { table = "orders", where = "n = 1" }
plan = ["on_item"]
refused = ["allow_triggers = [\"on_item\"]"]

[[case]]
job = { table = "orders", where = "n = 1", allow_triggers = ["on_item"] }
leaves = { orders = "n = 1", items = "n = 1" }
*/
CREATE TABLE orders (n INT NOT NULL PRIMARY KEY);
CREATE TABLE items (n INT NOT NULL PRIMARY KEY, FOREIGN KEY (n) REFERENCES orders (n));
INSERT INTO orders VALUES (1), (2);
INSERT INTO items VALUES (1), (2);
CREATE TRIGGER on_item -- Will update the numbers.
AFTER DELETE ON items FOR EACH ROW BEGIN UPDATE numbers SET n = n WHERE n = 0; END;
