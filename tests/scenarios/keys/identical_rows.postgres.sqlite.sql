/*
[[case]]
job = { table = "events", where = "n <> 2" }

[[case]]
job = { table = "orders", where = "n = 1" }
leaves = { orders = "n = 1", notes = "n = 1" }
*/
CREATE TABLE events (n INT, kind TEXT);
INSERT INTO events SELECT n % 3, 'same' FROM numbers;

CREATE TABLE orders (n INT PRIMARY KEY);
CREATE TABLE notes (n INT REFERENCES orders, body TEXT);
INSERT INTO orders VALUES (1), (2);
INSERT INTO notes SELECT n % 2 + 1, NULL FROM numbers WHERE n < 9;
