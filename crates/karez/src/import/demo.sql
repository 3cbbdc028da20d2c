CREATE TABLE channels (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
INSERT INTO channels (name)
VALUES ('World'), ('Business'), ('Science'), ('Sport'), ('Travel'), ('Food'), ('Film'), ('Books');

CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT NOT NULL, province TEXT, joined DATE NOT NULL);
WITH RECURSIVE series(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < 5000)
INSERT INTO users
SELECT n, 'user' || n, json_array('北京', '上海', '广东', '四川', '新疆', NULL) ->> (n % 6), date('2026-01-01', (n % 365) || ' days')
FROM series;

CREATE TABLE articles (
  id INTEGER PRIMARY KEY,
  user_id INTEGER NOT NULL,
  channel_id INTEGER NOT NULL,
  title TEXT NOT NULL,
  views INTEGER NOT NULL,
  reward DECIMAL(10, 2),
  created_at DATETIME NOT NULL,
  updated_at DATETIME NOT NULL
);
WITH RECURSIVE series(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < 100000)
INSERT INTO articles
SELECT n, n * 7919 % 5000 + 1, n * n % 13 % 8 + 1, 'Story ' || n, n * 104729 % 9973, nullif(n * 31 % 2000, 0) / 100.0,
  datetime('2026-12-25', (n * 6) || ' seconds'), datetime('2026-12-25', (n * 6) || ' seconds')
FROM series;
