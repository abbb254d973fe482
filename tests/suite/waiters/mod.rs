//! Waiters, on the embedded server and on a real kube-apiserver.

mod apply;
mod binding;
mod common;
mod kcp;
mod objects;
