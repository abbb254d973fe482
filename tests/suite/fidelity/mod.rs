//! Compares the embedded server with real ones: the strict server with a recording of kcp, in
//! `kcp`, and the lenient one with a kube-apiserver.
//!
//! For the kube-apiserver, each request states the status that it expects and the facts that a
//! client relies on. Beyond that, both servers have to agree on every reply's media type, `reason`
//! and `details`.

mod kcp;
mod probe;
mod reads;
mod writes;
