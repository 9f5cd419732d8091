/*
# 1 is held by the young 11. 2 and 3 refer to each other, and 4 to itself. 5 and its invoice form a cycle.
# A transfer joins 6 and 7, which both go; another joins 8 to the young 12. A review holds 9.
[[case]]
job = { table = "orders", where = "n < 10" }
leaves = { orders = "n BETWEEN 2 AND 7", invoices = "n = 5", transfers = "n = 6" }
stays = { "does not match" = 2, "held by reviews" = 1 }

[[case]]
job = { table = "orders", where = "n < 10", children = { reviews = "follow", transfers = "hold" } }
leaves = { orders = "n IN (2, 3, 4, 5, 9)", invoices = "n = 5", reviews = "n = 9" }
stays = { "does not match" = 1, "held by transfers" = 3 }
*/
CREATE TABLE orders (n INT PRIMARY KEY, replaces INT, invoice INT, FOREIGN KEY (replaces) REFERENCES orders (n));
CREATE TABLE invoices (n INT PRIMARY KEY, of_order INT NOT NULL, FOREIGN KEY (of_order) REFERENCES orders (n) ON DELETE CASCADE);
ALTER TABLE orders ADD FOREIGN KEY (invoice) REFERENCES invoices (n) ON DELETE RESTRICT;
CREATE TABLE transfers (
  n INT PRIMARY KEY, payer INT, payee INT,
  FOREIGN KEY (payer) REFERENCES orders (n) ON DELETE CASCADE, FOREIGN KEY (payee) REFERENCES orders (n) ON DELETE CASCADE);
CREATE TABLE reviews (n INT PRIMARY KEY, of_order INT, FOREIGN KEY (of_order) REFERENCES orders (n) ON DELETE SET NULL);
INSERT INTO orders (n) SELECT n FROM numbers WHERE n <= 12;
INSERT INTO invoices VALUES (5, 5);
UPDATE orders SET replaces = CASE n WHEN 11 THEN 1 WHEN 2 THEN 3 WHEN 3 THEN 2 WHEN 4 THEN 4 END, invoice = CASE n WHEN 5 THEN 5 END;
INSERT INTO transfers VALUES (6, 6, 7), (8, 8, 12);
INSERT INTO reviews VALUES (9, 9);
