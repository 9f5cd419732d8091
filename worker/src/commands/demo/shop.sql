BEGIN;

CREATE TABLE customers (id INTEGER PRIMARY KEY, email TEXT NOT NULL);
CREATE TABLE orders (
  id INTEGER PRIMARY KEY,
  customer_id INTEGER NOT NULL REFERENCES customers,
  status TEXT NOT NULL,
  address TEXT NOT NULL,
  created_at DATETIME NOT NULL
);
CREATE TABLE order_items (
  id INTEGER PRIMARY KEY,
  order_id INTEGER NOT NULL REFERENCES orders ON DELETE CASCADE,
  product TEXT NOT NULL,
  quantity INTEGER NOT NULL,
  price NUMERIC(10, 2) NOT NULL
);
CREATE TABLE payments (
  id INTEGER PRIMARY KEY,
  order_id INTEGER NOT NULL REFERENCES orders,
  method TEXT NOT NULL,
  amount NUMERIC(10, 2) NOT NULL
);
CREATE TABLE refunds (id INTEGER PRIMARY KEY, payment_id INTEGER NOT NULL REFERENCES payments, reason TEXT);
-- A review outlives its order, so it holds the order in place.
CREATE TABLE reviews (id INTEGER PRIMARY KEY, order_id INTEGER REFERENCES orders ON DELETE SET NULL, stars INTEGER);

WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 2000)
INSERT INTO customers SELECT n, 'customer' || n || '@example.com' FROM numbers;

WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 35000)
INSERT INTO orders
SELECT n, 1 + n * 7919 % 2000, iif(n % 500 = 7, 'open', 'delivered'),
  (1 + n * 7919 % 2000) || ' Harbour Road, Flat ' || (n % 40), datetime('now', (n - 35000) || ' hours')
FROM numbers;

INSERT INTO order_items (order_id, product, quantity, price)
SELECT id, 'Enamel mug, pattern ' || (id * column1 % 300), 1 + id % 3, 4.95 + id * column1 % 60
FROM orders, (VALUES (1), (2), (3), (4)) WHERE column1 <= 1 + id % 4 ORDER BY id;

INSERT INTO payments
SELECT order_id, order_id, iif(order_id % 5, 'card', 'invoice'), round(sum(quantity * price), 2)
FROM order_items GROUP BY order_id;

INSERT INTO refunds (payment_id, reason) SELECT id, 'Arrived chipped' FROM payments WHERE id % 25 = 0;
INSERT INTO reviews (order_id, stars) SELECT id, 1 + id % 5 FROM orders WHERE id % 201 = 0;

CREATE INDEX orders_created_at ON orders (created_at);
CREATE INDEX order_items_order_id ON order_items (order_id);
CREATE INDEX payments_order_id ON payments (order_id);
CREATE INDEX refunds_payment_id ON refunds (payment_id);
CREATE INDEX reviews_order_id ON reviews (order_id);

COMMIT;
