/*
[[case]]
job = { table = "orders", where = "n = 1" }
plan = ["on_item", "on_order"]
refused = ["allow_triggers = [\"on_item\"]", "allow_triggers = [\"on_order\"]"]

[[case]]
job = { table = "orders", where = "n = 1", allow_triggers = ["on_item", "on_order"] }
leaves = { orders = "n = 1", items = "n = 1" }
*/
CREATE TABLE orders (n int PRIMARY KEY);
CREATE TABLE items (n int PRIMARY KEY REFERENCES orders);
INSERT INTO orders VALUES (1), (2);
INSERT INTO items VALUES (1), (2);
CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN OLD; END';
CREATE TRIGGER on_item BEFORE DELETE ON items FOR EACH ROW EXECUTE FUNCTION pass();
CREATE RULE on_order AS ON DELETE TO orders DO ALSO NOTIFY orders;
CREATE RULE on_new_order AS ON INSERT TO orders DO ALSO NOTIFY orders;
