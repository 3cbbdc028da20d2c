# shellcheck shell=bash
set -euo pipefail
: "${NEWS_URL:=jdbc:mysql://127.0.0.1/news}" "${NEWS_USER:=news}" "${NEWS_PASSWORD_FILE:=$HOME/.news-password}"
: "${NEWS_DIR:=$HOME/hive/news.db}"
login=(--username "$NEWS_USER" --password-file "file://$NEWS_PASSWORD_FILE")

# Titles hold commas and line breaks, which the query takes out. An article's status runs from 0 to 3, so it must not
# be read as a boolean.
# shellcheck disable=SC2016
articles=(
  --connect "$NEWS_URL?tinyInt1isBit=false" "${login[@]}" --m 4 --split-by user_id
  --query 'SELECT article_id, user_id, channel_id,
             REPLACE(REPLACE(REPLACE(title, CHAR(13), ""), CHAR(10), ""), ",", " ") title, status, update_time
           FROM news_article_basic WHERE $CONDITIONS'
)
