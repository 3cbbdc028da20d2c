//! The catalog and its tables. The only code that commits.
