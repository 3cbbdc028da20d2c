//! MySQL, PostgreSQL and SQLite as sources and targets.
