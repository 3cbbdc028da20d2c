//! Sqoop's command line, lowered to transfers.
