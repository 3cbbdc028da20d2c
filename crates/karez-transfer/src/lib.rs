//! Runs transfers between databases and the warehouse.
