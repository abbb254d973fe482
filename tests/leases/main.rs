//! Leader election and splits, on the embedded server and on a real kube-apiserver.

#[path = "../support/mod.rs"]
mod support;

mod election;
mod killed;
mod process;
mod split;
