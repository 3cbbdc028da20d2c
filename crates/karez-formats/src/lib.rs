//! Arrow batches to and from Parquet, Avro, ORC and delimited text.
