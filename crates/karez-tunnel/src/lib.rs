//! The Tunnel wire format and its Rust SDK.
