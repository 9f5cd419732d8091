/*
# An ENUM sorts by its members' order, and compares as text.
[[case]]
job = { table = "by_enum", where = "n % 5 <> 0" }

# Here the number of each member is the name of the other.
[[case]]
job = { table = "by_digit", where = "n % 2 = 0" }

[[case]]
job = { table = "by_bit_and_float", where = "n % 5 <> 0" }

[[case]]
job = { table = "by_set_and_binary", where = "n % 5 <> 0" }

# The server orders keys, not the client.
[[case]]
job = { table = "by_word", where = "n % 5 <> 0" }

[[case]]
job = { table = "by_zero_date", where = "n % 5 <> 0" }

# 0 is restored as 0, not as the next number.
[[case]]
job = { table = "counted", where = "n < 3" }
*/
SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES';
CREATE TABLE by_enum (n INT, color ENUM('red', 'green', 'blue', '1'), id INT, PRIMARY KEY (color, id));
INSERT INTO by_enum SELECT n, n % 4 + 1, n DIV 4 FROM numbers;

CREATE TABLE by_digit (n INT, digit ENUM('2', '1'), id INT, PRIMARY KEY (digit, id));
INSERT INTO by_digit SELECT n, n % 2 + 1, n DIV 2 FROM numbers WHERE n BETWEEN 2 AND 9;

CREATE TABLE by_bit_and_float (n INT, flag BIT(1), weight FLOAT, PRIMARY KEY (flag, weight));
INSERT INTO by_bit_and_float SELECT n, n % 2, 1 + n / 10 FROM numbers;

CREATE TABLE by_set_and_binary (n INT, tags SET('z', 'a'), id BINARY(16), PRIMARY KEY (tags, id));
INSERT INTO by_set_and_binary SELECT n, n % 4, unhex(md5(n)) FROM numbers;

CREATE TABLE by_word (n INT, word VARCHAR(20) COLLATE utf8mb4_general_ci PRIMARY KEY);
INSERT INTO by_word SELECT n, concat(elt(n % 3 + 1, 'aaaa', 'ZZZZ', 'Éa'), n) FROM numbers;

CREATE TABLE by_zero_date (n INT, day DATE, id INT, PRIMARY KEY (day, id));
INSERT INTO by_zero_date SELECT n, elt(n % 3 + 1, '0000-00-00', '2020-05-00', '2021-02-30'), n FROM numbers;

CREATE TABLE counted (n INT, id INT AUTO_INCREMENT PRIMARY KEY);
INSERT INTO counted VALUES (1, 0), (2, 1), (3, 2);
