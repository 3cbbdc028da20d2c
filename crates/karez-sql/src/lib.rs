//! Hive and MaxCompute SQL on DataFusion.
