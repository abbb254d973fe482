//! Keeps file descriptors back from watches over HTTP/1.1, each of which holds a socket.

use super::http2::NotSent;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Of all clients, since the limit is the process's.
static WATCHES: AtomicU64 = AtomicU64::new(0);

/// The right to hold one socket for a watch.
pub(super) struct WatchSocket(());

impl WatchSocket {
    pub(super) fn take() -> Result<Self, NotSent> {
        let (others, socket) = (WATCHES.fetch_add(1, Relaxed), Self(()));
        let limit = open_files_limit();
        // The rest is for writes, lists, Leases, probes and the program's own files.
        let allowed = limit
            .saturating_sub((limit / 8).clamp(64, 512))
            .max(limit / 2);
        if others < allowed {
            return Ok(socket);
        }
        Err(NotSent::new(format!(
            "the process may have {limit} open files, and watches over HTTP/1.1 hold their share of \
             {allowed}; raise ulimit -n, or reach the server over HTTP/2"
        )))
    }
}

impl Drop for WatchSocket {
    fn drop(&mut self) {
        WATCHES.fetch_sub(1, Relaxed);
    }
}

fn open_files_limit() -> u64 {
    #[cfg(unix)]
    if let Ok(limit) = rlimit::Resource::NOFILE.get_soft() {
        return limit;
    }
    u64::MAX
}
