#!/usr/bin/env bash
# Puts Hive tables over the folders that import_changes.sh fills. After import_all.sh they already exist.
source "$(dirname "$0")/settings.sh"

karez sql <<SQL
CREATE DATABASE IF NOT EXISTS news;
USE news;

CREATE EXTERNAL TABLE IF NOT EXISTS user_profile (
  user_id BIGINT COMMENT "the user", gender BOOLEAN, birthday STRING, real_name STRING, career STRING, update_time STRING)
COMMENT "what users say about themselves"
ROW FORMAT DELIMITED FIELDS TERMINATED BY ','
LOCATION '$NEWS_DIR/user_profile';

CREATE EXTERNAL TABLE IF NOT EXISTS user_basic (user_id BIGINT, user_name STRING, status BIGINT, last_login STRING)
ROW FORMAT DELIMITED FIELDS TERMINATED BY ','
LOCATION '$NEWS_DIR/user_basic';

CREATE EXTERNAL TABLE IF NOT EXISTS news_channel (
  channel_id BIGINT, channel_name STRING, sequence BIGINT, is_visible BOOLEAN, update_time STRING)
ROW FORMAT DELIMITED FIELDS TERMINATED BY ','
LOCATION '$NEWS_DIR/news_channel';

CREATE EXTERNAL TABLE IF NOT EXISTS news_article_basic (
  article_id BIGINT, user_id BIGINT, channel_id BIGINT, title STRING, status BIGINT, update_time STRING)
ROW FORMAT DELIMITED FIELDS TERMINATED BY ','
LOCATION '$NEWS_DIR/news_article_basic';
SQL
