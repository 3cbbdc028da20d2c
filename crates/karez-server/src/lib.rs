//! The HTTP side of karez.
