CREATE DATABASE IF NOT EXISTS ods;
CREATE TABLE IF NOT EXISTS ods.emp_history (date_time STRING, name STRING, age BIGINT, sal DECIMAL(10, 2))
PARTITIONED BY (hired STRING);

-- The last column is the partition's value.
INSERT OVERWRITE TABLE ods.emp_history PARTITION (hired)
SELECT date_time, name, age, sal, date_time FROM tmp.emp;

DROP TABLE tmp.emp;
