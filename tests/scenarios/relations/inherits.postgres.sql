/*
[[case]]
job = { table = "orders", where = "orders.n % 2 = 1" }
leaves = { orders = "n = 1", rush_orders = "n % 2 = 1", notes = "n = 1", long_notes = "n = 1" }
reads = [["SELECT n, courier FROM rush_orders ORDER BY n", "1|bike\n3|van"]]
*/
CREATE TABLE orders (n int PRIMARY KEY);
CREATE TABLE rush_orders (courier text) INHERITS (orders);
CREATE TABLE notes (n int REFERENCES orders);
CREATE TABLE long_notes (body text) INHERITS (notes);
INSERT INTO orders VALUES (1), (2);
INSERT INTO rush_orders VALUES (1, 'bike'), (3, 'van'), (4, 'van');
INSERT INTO notes VALUES (1), (2);
INSERT INTO long_notes VALUES (1, 'a'), (2, 'b');
