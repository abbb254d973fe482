//! Leader election and splits, on the embedded server and on a real kube-apiserver.

mod election;
mod killed;
mod process;
mod split;
