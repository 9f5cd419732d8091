/*
[[case]]
grants = """
  GRANT CREATE ON SCHEMA public TO $account;
  GRANT SELECT, UPDATE, DELETE ON orders TO $account"""
job = { table = "orders", where = "n = 1" }
refused = ["GRANT SELECT, UPDATE, DELETE ON public.items"]

[[case]]
grants = "GRANT SELECT, UPDATE, DELETE ON items TO $account"
job = { table = "orders", where = "n = 1" }
refused = ["items: row-level security", "BYPASSRLS"]

[[case]]
grants = "GRANT INSERT ON orders, items TO $account; ALTER ROLE $account BYPASSRLS"
job = { table = "orders", where = "n = 1" }
leaves = { orders = "n = 1", items = "n = 1" }

[[case]]
job = { table = "recent", all_rows = true }
refused = ["is a view"]
*/
CREATE TABLE orders (n int PRIMARY KEY);
CREATE TABLE items (n int PRIMARY KEY REFERENCES orders ON DELETE CASCADE);
CREATE VIEW recent AS SELECT * FROM orders;
INSERT INTO orders VALUES (1), (2);
INSERT INTO items VALUES (1), (2);
ALTER TABLE items ENABLE ROW LEVEL SECURITY;
