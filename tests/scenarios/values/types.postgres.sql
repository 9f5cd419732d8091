/*
[[case]]
job = { table = "things", where = "n < 4" }
reads = [
  ["SELECT hex(body), exact, price, seen, id FROM things WHERE n = 1",
   "090A5CF09F9880|1.500|12.30|2020-01-01 04:30:00.123456+00|a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
  ["SELECT spaced, mood, span FROM things WHERE n = 1", '{"b":  1, "b": 2}|sad|[1,5)'],
  ["SELECT body = '', price, seen, drumlin_exact FROM things WHERE n = 2",
   'true|NULL|NULL|{"day":"-infinity","price":"NaN","seen":"infinity"}'],
  ["SELECT body, price, seen, drumlin_exact FROM things WHERE n = 3", "NULL|NULL|NULL|NULL"],
]
*/
CREATE EXTENSION hstore;
CREATE EXTENSION ltree;
CREATE EXTENSION cube;
CREATE TYPE mood AS ENUM ('sad', 'ok');
CREATE TYPE pair AS (a int, b text);
CREATE DOMAIN code AS varchar(5) CHECK (VALUE <> '');
CREATE DOMAIN codes AS code[];
CREATE TABLE things (
  n int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, twice int GENERATED ALWAYS AS (n * 2) STORED, dropped int,
  made timestamptz DEFAULT clock_timestamp(), body text, exact numeric, price numeric(10, 2), seen timestamptz,
  day date, id uuid, spaced json, doc jsonb, mood mood, moods mood[], pair pair, pairs pair[], code code, codes codes,
  span int4range, spans tstzmultirange, wait interval, grid int[], tags hstore, path ltree, box cube, page xml,
  host inet, words tsvector, letter "char", padded char(4), bits bit(3), flags bit(2)[], cash money, kind regclass);
ALTER TABLE things DROP dropped;
INSERT INTO things VALUES (
  DEFAULT, DEFAULT, DEFAULT, E'\t\n\\😀', 1.500, 12.3, '2020-01-01 10:00:00.123456+05:30',
  '0044-03-15 BC', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{"b":  1, "b": 2}', '{"a": 1.10}', 'sad', '{ok,NULL}',
  (1, 'a,"b'), ARRAY[(NULL, '')::pair], 'ab ', '{a,b}', '[1,4]', '{[2020-01-01,infinity)}', '-1 month +2 days -00:00:00.5',
  '[0:1][2:3]={{1,2},{3,NULL}}', 'a=>NULL', 'a.b', '(0.1,0.30000000000000004)', '<?xml version="1.0"?> <a> b</a>',
  '10.0.0.1', 'a:1A', '\303', 'a', '101', '{01}', 1.25, 'numbers');
INSERT INTO things (body, exact, price, seen, day, spaced, doc, pair, span, grid)
VALUES ('', 'NaN', 'NaN', 'infinity', '-infinity', 'null', 'null', (NULL, NULL), 'empty', '{}');
INSERT INTO things (made) VALUES (NULL), (NULL);
-- None of these may change how values are read or written.
ALTER DATABASE $account SET DateStyle = 'SQL, DMY';
ALTER DATABASE $account SET IntervalStyle = sql_standard;
ALTER DATABASE $account SET standard_conforming_strings = off;
