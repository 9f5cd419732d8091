/*
[[case]]
job = { table = "orders", where = "n < 3" }
leaves = { orders = "n < 3", notes = "n < 3" }

# The trigger drops a duplicate in silence, and the table would replace one. The live row must stay as it is.
[[case]]
job = { table = "tags", where = "n < 4" }
obstacle.sql = "INSERT INTO tags VALUES (1, 'live'), (9, 'tag 2')"
obstacle.undo = "DELETE FROM tags WHERE n IN (1, 9)"
obstacle.stays = { "same unique key" = 2 }
obstacle.archived = { tags = 2 }
*/
CREATE TABLE orders (n INTEGER PRIMARY KEY, stamp TEXT, total REAL);
CREATE TABLE notes (n INT REFERENCES orders, stamp TEXT);
CREATE TABLE tags (n INTEGER PRIMARY KEY, name TEXT UNIQUE ON CONFLICT REPLACE);
INSERT INTO orders SELECT n, '2020-01-01', n / 7.0 FROM numbers WHERE n <= 3;
INSERT INTO notes SELECT n, stamp FROM orders;
INSERT INTO tags SELECT n, 'tag ' || n FROM orders;
CREATE TRIGGER stamp AFTER INSERT ON notes BEGIN
  UPDATE notes SET stamp = datetime() WHERE rowid = NEW.rowid;
  UPDATE orders SET stamp = datetime(), total = total + 1 WHERE n = NEW.n;
END;
CREATE TRIGGER once BEFORE INSERT ON tags WHEN EXISTS (SELECT 1 FROM tags WHERE n = NEW.n) BEGIN SELECT RAISE(IGNORE); END;
