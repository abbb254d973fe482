//! The manifests in `deploy/`. No pod runs: the tests start the program with a pod's arguments.

mod manifests;
mod pod;
mod rights;
mod servers;
