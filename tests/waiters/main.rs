//! Waiters, on the embedded server and on a real kube-apiserver.

#[path = "../support/mod.rs"]
mod support;

mod apply;
mod binding;
mod common;
mod kcp;
mod objects;
