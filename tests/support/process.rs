//! The library's temporary directories and free ports, for tests that cannot go on without them.

use kcp_kube::testing::process;
pub use process::Process;
use tempfile::TempDir;

pub fn scratch() -> TempDir {
    process::scratch().expect("a temporary directory")
}

pub fn free_port() -> u16 {
    process::free_port().expect("a free port")
}
