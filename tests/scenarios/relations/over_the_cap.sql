/*
[[case]]
job = { table = "orders", where = "n < 4", max_family_rows = 1000 }
leaves = { orders = "n IN (1, 3)", items = "of_order IN (1, 3)" }
stays = { "size cap" = 1 }

[[case]]
job = { table = "orders", where = "n < 4", max_family_bytes = 10000 }
leaves = { orders = "n IN (1, 3)", items = "of_order IN (1, 3)" }
stays = { "size cap" = 1 }

[[case]]
job = { table = "orders", where = "n < 4", max_family_rows = 2000 }
leaves = { orders = "n < 4", items = "of_order < 4" }
*/
CREATE TABLE orders (n INT NOT NULL PRIMARY KEY);
CREATE TABLE items (n INT NOT NULL PRIMARY KEY, of_order INT, FOREIGN KEY (of_order) REFERENCES orders (n) ON DELETE CASCADE);
INSERT INTO orders SELECT n FROM numbers WHERE n <= 4;
INSERT INTO items SELECT n, CASE WHEN n <= 4 THEN n ELSE 2 END FROM numbers;
