#!/usr/bin/env bash
# Merges the rows that changed since yesterday into the tables' folders. Run it every half hour.
source "$(dirname "$0")/settings.sh"

since=$(date +%F -d '-1 day')
declare -A changed=([user_profile]=update_time [user_basic]=last_login [news_channel]=update_time)
declare -A key=([user_profile]=user_id [user_basic]=user_id [news_channel]=channel_id)

for table in "${!changed[@]}"; do
  sqoop import \
    --connect "$NEWS_URL" "${login[@]}" \
    --table "$table" \
    --m 4 \
    --target-dir "$NEWS_DIR/$table" \
    --incremental lastmodified \
    --check-column "${changed[$table]}" \
    --merge-key "${key[$table]}" \
    --last-value "$since"
done

sqoop import "${articles[@]}" \
  --target-dir "$NEWS_DIR/news_article_basic" \
  --incremental lastmodified \
  --check-column update_time \
  --merge-key article_id \
  --last-value "$since"

# The articles' text has no time of change, so it is copied whole.
sqoop import \
  --connect "$NEWS_URL" "${login[@]}" \
  --table news_article_content \
  --hive-import \
  --hive-overwrite \
  --hive-drop-import-delims \
  --warehouse-dir "$NEWS_DIR" \
  --hive-table news.news_article_content
