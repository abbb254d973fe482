//! What a test holds in its hands.

pub(super) mod connect;
pub(super) mod export;
mod instance;
pub(super) mod kcp;
mod lookup;
pub(super) mod shard;
pub(super) mod workspace;
