CREATE TABLE user_profile (
  user_id BIGINT PRIMARY KEY,
  gender TINYINT(1) NOT NULL DEFAULT 0,
  birthday DATE,
  real_name VARCHAR(32),
  career VARCHAR(20),
  update_time DATETIME NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP
);
CREATE TABLE user_basic (
  user_id BIGINT PRIMARY KEY,
  user_name VARCHAR(32) NOT NULL,
  status TINYINT NOT NULL DEFAULT 1,
  last_login DATETIME NOT NULL DEFAULT CURRENT_TIMESTAMP
);
CREATE TABLE news_channel (
  channel_id INT PRIMARY KEY AUTO_INCREMENT,
  channel_name VARCHAR(32) NOT NULL,
  sequence INT NOT NULL DEFAULT 0,
  is_visible TINYINT(1) NOT NULL DEFAULT 1,
  update_time TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP
);
CREATE TABLE news_article_basic (
  article_id BIGINT PRIMARY KEY,
  user_id BIGINT NOT NULL,
  channel_id INT NOT NULL,
  title VARCHAR(128) NOT NULL,
  status TINYINT(1) NOT NULL DEFAULT 0 COMMENT '0 draft, 1 in review, 2 published, 3 withdrawn',
  update_time DATETIME NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP
);
CREATE TABLE news_article_content (
  article_id BIGINT PRIMARY KEY,
  content LONGTEXT NOT NULL
);
INSERT INTO user_profile (user_id, gender, birthday, real_name, career) VALUES
  (1, 0, '1990-04-01', 'Writer One', 'reporter'), (2, 1, NULL, NULL, NULL), (3, 1, '1985-12-31', '作者三', NULL);
INSERT INTO user_basic (user_id, user_name) VALUES (1, 'writer1'), (2, 'reader2'), (3, 'writer3');
INSERT INTO news_channel (channel_name, sequence, is_visible) VALUES ('databases', 1, 1), ('科技', 2, 1), ('archive', 3, 0);
INSERT INTO news_article_basic (article_id, user_id, channel_id, title, status) VALUES
  (1, 1, 1, 'Indexes, explained', 2), (2, 3, 2, '坎儿井\n如何引水', 1), (3, 3, 1, 'Untitled', 0);
INSERT INTO news_article_content VALUES
  (1, '<p>An index, in short,\nis a sorted copy.</p>'), (2, '<p>水从山脚流到田里。</p>'), (3, '');
