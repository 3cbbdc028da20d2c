CREATE DATABASE IF NOT EXISTS dws;
CREATE TABLE IF NOT EXISTS dws.payroll (day STRING, hires BIGINT, salaries DECIMAL(18, 2)) PARTITIONED BY (ds STRING);

INSERT OVERWRITE TABLE dws.payroll PARTITION (ds = '${bizdate}')
SELECT '${yyyy-mm-dd}', count(*), coalesce(sum(sal), 0)
FROM ods.hires
WHERE ds = '${bizdate}';
