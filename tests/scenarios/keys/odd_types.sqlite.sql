/*
# The server orders keys, and pairs a child with its parent.
[[case]]
job = { table = "by_word", where = "n % 5 <> 0" }
leaves = { by_word = "n % 5 <> 0", mentions = "n % 5 <> 0" }

[[case]]
job = { table = "by_anything", where = "n % 5 <> 0" }

# Such a primary key may be NULL, many times. A column may take the rowid's name.
[[case]]
job = { table = "by_null", where = "n % 5 <> 0" }

# A foreign key compares as its parent's type: 1 refers to '1', and not to '01'.
[[case]]
job = { table = "codes", where = "n < 3" }
leaves = { codes = "n < 3", untyped = "n = 1", numbered = "n = 1" }
*/
CREATE TABLE by_word (n INT, word TEXT COLLATE NOCASE PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE mentions (n INTEGER PRIMARY KEY, word TEXT REFERENCES BY_WORD);
INSERT INTO by_word SELECT n, CASE n % 3 WHEN 0 THEN 'aaaa' WHEN 1 THEN 'ZZZZ' ELSE 'Éa' END || n FROM numbers;
INSERT INTO mentions SELECT n, upper(word) FROM by_word;

CREATE TABLE by_anything (n INT, id NOT NULL, PRIMARY KEY (id DESC)) WITHOUT ROWID;
INSERT INTO by_anything
SELECT n, CASE n % 4 WHEN 0 THEN n WHEN 1 THEN 1e-300 / n WHEN 2 THEN n || char(0) ELSE randomblob(16) END FROM numbers;

CREATE TABLE by_null (n INT, id TEXT PRIMARY KEY, rowid TEXT);
INSERT INTO by_null SELECT n, iif(n % 2, n, NULL), 'same' FROM numbers;

CREATE TABLE codes (n INT, code TEXT NOT NULL PRIMARY KEY);
CREATE TABLE untyped (n INTEGER PRIMARY KEY, code REFERENCES codes);
CREATE TABLE numbered (n INTEGER PRIMARY KEY, code INTEGER, FOREIGN KEY (CODE) REFERENCES codes (CODE));
INSERT INTO codes VALUES (1, '1'), (2, '02'), (3, '2');
INSERT INTO untyped VALUES (1, 1), (3, 2);
INSERT INTO numbered VALUES (1, 1), (3, 2);
