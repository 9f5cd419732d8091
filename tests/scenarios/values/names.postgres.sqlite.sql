/*
# No name or key becomes SQL, and no name leaves the job's folder.
[[case]]
job = { table = "../my orders", where = "\"order\" < 3" }
leaves = { "../my orders" = "n < 3", "x\"; DROP TABLE numbers; --'\\" = "n < 3", _drumlin = "n < 3" }
reads = [['SELECT "order", year, month, "a""b", 名前, "$1?" FROM "../my orders" WHERE n = 1', "1|1999|13|q|名|7"]]

[[case]]
job = { table = "numbers; DROP TABLE numbers", all_rows = true }
refused = ["has no table"]
exit_code = 2

# A stray bracket would cut the condition loose from the range of keys.
[[case]]
job = { table = "_drumlin", where = "n = 1) OR (n = 2" }
refused = ["`where` is wrong"]
exit_code = 2

[[case]]
job = { table = "clashing", all_rows = true }
refused = ["Drumlin_Year", "rename"]
*/
CREATE TABLE "../my orders" (
  n INT, "key'" TEXT NOT NULL PRIMARY KEY, "order" INT, year INT, month INT, "a""b" TEXT, 名前 TEXT, "$1?" INT);
CREATE TABLE "x""; DROP TABLE numbers; --'\" (n INT PRIMARY KEY, "of""" TEXT REFERENCES "../my orders");
CREATE TABLE _drumlin (n INT PRIMARY KEY, "select" TEXT REFERENCES "../my orders");
INSERT INTO "../my orders" VALUES
  (1, '''); DROP TABLE numbers; --', 1, 1999, 13, 'q', '名', 7),
  (2, '\'' OR 1 = 1 --', 2, NULL, NULL, NULL, NULL, NULL),
  (3, '../../\x41', 3, NULL, NULL, NULL, NULL, NULL);
INSERT INTO "x""; DROP TABLE numbers; --'\" SELECT n, "key'" FROM "../my orders";
INSERT INTO _drumlin SELECT n, "key'" FROM "../my orders";

CREATE TABLE clashing (n INT PRIMARY KEY, "Drumlin_Year" INT);
