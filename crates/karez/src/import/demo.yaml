timezone: Asia/Shanghai
sources:
  news: {url: "sqlite:news.db"}
workflows:
  nightly:
    schedule: "30 0 * * *"
    tasks:
      sync:
        sync:
          from: news
          tables: [articles]
          to: daily.articles
          partition: "ds=${bizdate}"
          where: "date(created_at) = '${yyyy-mm-dd}'"
      views:
        sql: |
          CREATE TABLE IF NOT EXISTS daily.views (channel_id BIGINT, views BIGINT) PARTITIONED BY (ds STRING);
          INSERT OVERWRITE TABLE daily.views PARTITION (ds = '${bizdate}')
          SELECT channel_id, sum(views) FROM daily.articles WHERE ds = '${bizdate}' GROUP BY channel_id;
        checks: [{unique: [channel_id]}]
