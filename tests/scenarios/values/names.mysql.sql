/*
# No name or key becomes SQL, and no name leaves the job's folder.
[[case]]
job = { table = "../my orders", where = "`order` < 3" }
leaves = { "../my orders" = "n < 3", "x`*/; DROP TABLE numbers; --'\\" = "n < 3", _drumlin = "n < 3" }
reads = [['SELECT "order", year, month, "a""b", 名前, "`?" FROM "../my orders" WHERE n = 1', "1|1999|13|q|名|7"]]

[[case]]
job = { table = "numbers; DROP TABLE numbers", all_rows = true }
refused = ["has no table"]
exit_code = 2
*/
CREATE TABLE `../my orders` (
  n INT, `key'` VARCHAR(40) PRIMARY KEY, `order` INT, year INT, month INT, `a"b` TEXT, 名前 TEXT, ```?` INT);
CREATE TABLE `x``*/; DROP TABLE numbers; --'\` (
  n INT PRIMARY KEY, `of``` VARCHAR(40), CONSTRAINT of_order FOREIGN KEY (`of```) REFERENCES `../my orders` (`key'`));
CREATE TABLE _drumlin (
  n INT PRIMARY KEY, `select` VARCHAR(40), FOREIGN KEY (`select`) REFERENCES `../my orders` (`key'`));
INSERT INTO `../my orders` VALUES
  (1, '''); DROP TABLE numbers; --', 1, 1999, 13, 'q', '名', 7),
  (2, '\\'' OR 1 = 1 -- ', 2, NULL, NULL, NULL, NULL, NULL),
  (3, '../../\\x41', 3, NULL, NULL, NULL, NULL, NULL);
INSERT INTO `x``*/; DROP TABLE numbers; --'\` SELECT n, `key'` FROM `../my orders`;
INSERT INTO _drumlin SELECT n, `key'` FROM `../my orders`;
