/*
[[case]]
job = { table = "by_enum_and_uuid", where = "n % 5 <> 0" }

[[case]]
job = { table = "by_bit_and_float", where = "n % 5 <> 0" }

# The server orders keys, and pairs a child with its parent.
[[case]]
job = { table = "by_word", where = "n % 5 <> 0" }
leaves = { by_word = "n % 5 <> 0", mentions = "n % 5 <> 0" }

# Out of the search path, the type would be compared as text, and the cascade would take the children unseen.
[[case]]
given = "CREATE SCHEMA extensions; ALTER EXTENSION citext SET SCHEMA extensions"
job = { table = "by_word", where = "n % 5 <> 0" }
refused = ["add extensions to the search_path"]
*/
CREATE TYPE color AS ENUM ('red', 'green', 'blue');
CREATE TABLE by_enum_and_uuid (n int, color color, id uuid, PRIMARY KEY (color, id));
INSERT INTO by_enum_and_uuid SELECT n, (enum_range(NULL::color))[n % 3 + 1], md5(n::text)::uuid FROM numbers;

CREATE TABLE by_bit_and_float (n int, flag bit(1), weight real, PRIMARY KEY (flag, weight));
INSERT INTO by_bit_and_float SELECT n, (n % 2)::int::bit, 1 + n / 10.0 FROM numbers;
INSERT INTO by_bit_and_float VALUES (-1, '1', 'NaN'), (-2, '0', '-Infinity');

CREATE EXTENSION citext;
CREATE TABLE by_word (n int, word citext PRIMARY KEY);
CREATE TABLE mentions (n int PRIMARY KEY, word citext REFERENCES by_word ON DELETE CASCADE);
INSERT INTO by_word SELECT n, (ARRAY['aaaa', 'ZZZZ', 'Éa'])[n % 3 + 1] || n FROM numbers;
INSERT INTO mentions SELECT n, upper(word) FROM by_word;
