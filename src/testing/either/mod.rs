//! One test for either server: the embedded kcp or a real one.

mod kcp;
mod workspace;

pub use kcp::TestKcp;
pub use workspace::TestWorkspace;
