# yaml-language-server: $schema=../../docs/karez.schema.json
#
# Three ways to get a MySQL table into date partitions, and one way back. README.md says how to run them.
timezone: Asia/Shanghai
sql_dialect: maxcompute

sources:
  hr: {url_env: HR_URL, max_connections: 4}

defaults: {retries: 2, retry_delay: 1m, timeout: 30m}

workflows:
  # 1. Each night, file the whole table under the business date.
  snapshot:
    schedule: "30 0 * * *"
    tasks:
      employees:
        sync: {from: hr, tables: [emp], to: ods.emp_snapshot, partition: "ds=${bdp.system.bizdate}", lifecycle: 90d}
        checks: [{min_rows: 1}]

  # 2. Each night, take only that day's rows. The filter lets a backfill make any past date.
  by_day:
    schedule: "30 0 * * *"
    tasks:
      hires:
        sync:
          from: hr
          tables: [emp]
          to: ods.hires
          partition: "ds=${bizdate}"
          where: "date_time = '${yyyy-mm-dd}'"
      payroll:
        sql: sql/payroll.sql # reads ods.hires, so it waits for the task above
        checks: [{unique: [day]}]
      report:
        export:
          from: dws.payroll
          partition: "ds=${bizdate}"
          to: hr.daily_payroll
          mode: replace
          where: "day = '${yyyy-mm-dd}'"
        deadline: "07:00"

  # 3. On request, load all history at once and let a column choose each row's partition.
  history:
    tasks:
      create_staging:
        sql: sql/create_staging.sql
      copy:
        sync: {from: hr, tables: [emp], to: tmp.emp, exclude_columns: [id]}
        after: create_staging
      spread:
        sql: sql/spread.sql
