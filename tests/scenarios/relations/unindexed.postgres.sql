/*
# A scan of the children for each parent would take hours.
[[case]]
job = { table = "orders", all_rows = true }
refused = ['CREATE INDEX "items_of_order" ON "public"."items" ("of_order")']
plan = ["rows that break the NOT VALID constraint items_of_order_fkey"]
*/
CREATE TABLE orders (n int PRIMARY KEY);
CREATE TABLE items (of_order int);
INSERT INTO orders SELECT generate_series(1, 150000);
INSERT INTO items SELECT n FROM orders;
ALTER TABLE items ADD FOREIGN KEY (of_order) REFERENCES orders NOT VALID;
ANALYZE;
