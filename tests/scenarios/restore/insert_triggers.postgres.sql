/*
# Triggers stamp an order on each insert and update, stamp a note that has no key, and add up items at commit.
[[case]]
job = { table = "orders", where = "n < 3" }
leaves = { orders = "n < 3", notes = "n < 3", items = "n < 3" }

# The trigger drops a duplicate in silence. The live row must not be taken for the restored one.
[[case]]
job = { table = "tags", where = "n < 3" }
obstacle.sql = "INSERT INTO tags VALUES (1, 'live')"
obstacle.undo = "DELETE FROM tags WHERE n = 1"
obstacle.stays = { "same unique key" = 1 }
obstacle.archived = { tags = 1 }
*/
CREATE TABLE orders (n int PRIMARY KEY, stamp timestamptz, total int);
CREATE TABLE notes (n int REFERENCES orders, stamp timestamptz);
CREATE TABLE items (n int PRIMARY KEY REFERENCES orders);
CREATE TABLE tags (n int PRIMARY KEY, name text);
INSERT INTO orders SELECT n, '2020-01-01', 1 FROM numbers WHERE n <= 3;
INSERT INTO notes SELECT n, stamp FROM orders, generate_series(1, 2);
INSERT INTO items SELECT n FROM orders;
INSERT INTO tags SELECT n, 'old' FROM orders;
CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.stamp = now(); RETURN NEW; END';
CREATE TRIGGER stamp BEFORE INSERT OR UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION stamp();
CREATE TRIGGER stamp BEFORE INSERT ON notes FOR EACH ROW EXECUTE FUNCTION stamp();
CREATE FUNCTION add_up() RETURNS trigger LANGUAGE plpgsql
AS 'BEGIN UPDATE orders SET total = total + 1 WHERE n = NEW.n; RETURN NULL; END';
CREATE CONSTRAINT TRIGGER add_up AFTER INSERT ON items INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION add_up();
CREATE FUNCTION once() RETURNS trigger LANGUAGE plpgsql
AS 'BEGIN IF EXISTS (SELECT FROM tags WHERE n = NEW.n) THEN RETURN NULL; END IF; RETURN NEW; END';
CREATE TRIGGER once BEFORE INSERT ON tags FOR EACH ROW EXECUTE FUNCTION once();
