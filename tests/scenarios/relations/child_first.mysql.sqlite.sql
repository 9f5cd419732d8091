/*
# As in a dump, the child comes before its parent. The catalog then keeps a column's name as it was typed.
[[case]]
job = { table = "orders", where = "n = 1" }
leaves = { orders = "n = 1", items = "n = 1" }
*/
$unchecked
CREATE TABLE items (n INT NOT NULL PRIMARY KEY, shop INT, FOREIGN KEY (shop, n) REFERENCES orders (shop, N));
CREATE TABLE orders (n INT NOT NULL, shop INT NOT NULL, PRIMARY KEY (shop, n));
INSERT INTO orders VALUES (1, 7), (2, 7);
INSERT INTO items VALUES (1, 7), (2, 7);
