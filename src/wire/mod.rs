//! Bytes to and from a server: kubeconfigs, credentials, connections, retries, the rate limit,
//! the JSON and protobuf decoders, and paging.
//!
//! It may use `model`. It sends what it is given, and does not choose a shard or a version.

pub(crate) mod backoff;
pub(crate) mod decode;
pub(crate) mod kubeconfig;
pub(crate) mod list;
pub(crate) mod permits;
pub(crate) mod readiness;
pub(crate) mod telemetry;
pub(crate) mod transport;
