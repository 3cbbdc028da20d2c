#!/usr/bin/env bash
# Copies the five tables whole into Hive tables, which it creates if they are missing.
source "$(dirname "$0")/settings.sh"

for table in user_profile user_basic news_channel news_article_content; do
  sqoop import \
    --connect "$NEWS_URL" "${login[@]}" \
    --table "$table" \
    --m 5 \
    --hive-home /opt/hive \
    --hive-import \
    --hive-overwrite \
    --hive-drop-import-delims \
    --warehouse-dir "$NEWS_DIR" \
    --hive-table "news.$table"
done

sqoop import "${articles[@]}" \
  --hive-import \
  --hive-overwrite \
  --warehouse-dir "$NEWS_DIR" \
  --hive-table news.news_article_basic
