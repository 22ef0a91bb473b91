-- Runs on SQLite and on PostgreSQL, at every start.

CREATE TABLE IF NOT EXISTS catalog_products (
    id    BIGINT PRIMARY KEY,
    name  TEXT   NOT NULL,
    brand TEXT   NOT NULL,
    cents BIGINT NOT NULL,
    stock BIGINT NOT NULL,
    sold  BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX IF NOT EXISTS catalog_products_by_brand ON catalog_products (brand, cents, id);

CREATE TABLE IF NOT EXISTS catalog_categories (id BIGINT PRIMARY KEY, parent BIGINT, name TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS catalog_carts (customer BIGINT, product BIGINT, PRIMARY KEY (customer, product));
CREATE TABLE IF NOT EXISTS catalog_reports (day TEXT PRIMARY KEY, sold BIGINT NOT NULL);

-- Products 1 to 1000, of brand-0 to brand-9.
WITH RECURSIVE ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 1000)
INSERT INTO catalog_products (id, name, brand, cents, stock)
SELECT id, 'Product ' || id, 'brand-' || (id % 10), 1000 + id, 100 FROM ids WHERE true
ON CONFLICT DO NOTHING;

INSERT INTO catalog_categories VALUES
    (1, NULL, 'Everything'), (2, 1, 'Kitchen'), (3, 2, 'Kettles'), (4, 2, 'Knives'), (5, 1, 'Garden'), (6, 5, 'Spades')
ON CONFLICT DO NOTHING;
