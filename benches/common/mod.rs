//! What both benchmarks use: the objects, their encodings, and a server for them.

// Each benchmark uses a different part.
#![allow(dead_code)]

pub(crate) mod protobuf;
pub(crate) mod server;
pub(crate) mod workload;
