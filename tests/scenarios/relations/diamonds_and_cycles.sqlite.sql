/*
# 1 is held by the young 11. 2 and 3 refer to each other, and 4 to itself. 5 and its invoice form a cycle.
# A transfer joins 6 and 7, which both go; another joins 8 to the young 12. A review holds 9.
[[case]]
job = { table = "orders", where = "n < 10" }
leaves = { orders = "n BETWEEN 2 AND 7", invoices = "n = 5", transfers = "n = 6" }
stays = { "does not match" = 2, "held by reviews" = 1 }
*/
CREATE TABLE orders (n INTEGER PRIMARY KEY, replaces REFERENCES orders, invoice REFERENCES invoices ON DELETE RESTRICT);
CREATE TABLE invoices (n INTEGER PRIMARY KEY, of_order NOT NULL REFERENCES orders ON DELETE CASCADE);
CREATE TABLE transfers (n INTEGER PRIMARY KEY, payer REFERENCES orders, payee REFERENCES orders);
CREATE TABLE reviews (n INTEGER PRIMARY KEY, of_order REFERENCES orders ON DELETE SET NULL);
INSERT INTO orders (n) SELECT n FROM numbers WHERE n <= 12;
INSERT INTO invoices VALUES (5, 5);
UPDATE orders SET replaces = CASE n WHEN 11 THEN 1 WHEN 2 THEN 3 WHEN 3 THEN 2 WHEN 4 THEN 4 END, invoice = iif(n = 5, 5, NULL);
INSERT INTO transfers VALUES (6, 6, 7), (8, 8, 12);
INSERT INTO reviews VALUES (9, 9);
