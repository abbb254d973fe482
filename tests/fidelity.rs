//! Sends the same raw requests to the embedded server and to a real kube-apiserver.
//!
//! Each request states the status that it expects and the facts that a client relies on. Beyond
//! that, both servers have to agree on every reply's media type, `reason` and `details`.

mod support;

mod fidelity {
    mod kcp;
    mod probe;
    mod reads;
    mod writes;
}
