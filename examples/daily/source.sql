CREATE TABLE emp (id INT PRIMARY KEY, date_time VARCHAR(10), name VARCHAR(40), age BIGINT, sal DECIMAL(10, 2));
INSERT INTO emp VALUES
  (1, '2017-08-25', '张伟', 31, 9800.50),
  (2, '2017-08-25', 'Amara', 27, 8700.25),
  (3, '2017-08-26', '李娜', 45, 15200.00),
  (4, '2017-08-28', 'Jonas', 38, 11000.10),
  (5, '2017-08-28', 'O''Neil', 24, NULL);
CREATE TABLE daily_payroll (day VARCHAR(10) PRIMARY KEY, hires BIGINT, salaries DECIMAL(18, 2));
