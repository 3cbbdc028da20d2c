//! Names, types, partition specs, transfers, errors and secrets.
