/*
# The cascade would take rows of a table that the account does not know to exist.
[[case]]
grants = "GRANT ALL ON $account.* TO $account"
job = { table = "orders", where = "n = 1" }
refused = ["cannot see the foreign keys from $other.items", "GRANT"]

# Without TRIGGER, the catalog shows no triggers.
[[case]]
grants = "GRANT SELECT, DELETE, REFERENCES ON $other.* TO $account"
job = { table = "orders", where = "n = 1" }
refused = ["GRANT TRIGGER"]

[[case]]
job = { table = "logs", all_rows = true }
refused = ["MyISAM", "ENGINE = InnoDB"]

[[case]]
job = { table = "recent", all_rows = true }
refused = ["is a view"]
*/
CREATE SCHEMA $other;
CREATE TABLE orders (n INT PRIMARY KEY);
CREATE TABLE $other.items (n INT PRIMARY KEY, FOREIGN KEY (n) REFERENCES $account.orders (n) ON DELETE CASCADE);
CREATE TABLE logs (n INT PRIMARY KEY) ENGINE = MyISAM;
CREATE VIEW recent AS SELECT * FROM orders;
INSERT INTO orders VALUES (1), (2);
INSERT INTO $other.items VALUES (1), (2);
