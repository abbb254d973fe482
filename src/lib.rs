//! A client for kcp.

#[cfg(feature = "testing")]
pub mod testing;
