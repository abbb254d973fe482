//! Bounds on what a server can make the client hold.

use std::time::Duration;

const MIB: usize = 1 << 20;

/// Bounds on replies. The defaults lie well above what real servers send; past one, the request
/// fails with [`ErrorKind::LimitExceeded`](crate::ErrorKind::LimitExceeded).
///
/// ```
/// let limits = kcp_kube::Limits::default().object_bytes(4 << 20).list_objects(500_000);
/// let builder = kcp_kube::Client::builder().limits(limits);
/// ```
///
/// An informer is then `Failing`, and its store stays as it was. A list is held in memory until it
/// is complete, so lower [`list_bytes`](Self::list_bytes) and [`list_objects`](Self::list_objects)
/// to what your process can hold.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub(crate) object_bytes: usize,
    pub(crate) page_bytes: usize,
    pub(crate) discovery_bytes: usize,
    pub(crate) nesting: usize,
    pub(crate) list_objects: usize,
    pub(crate) list_pages: usize,
    pub(crate) list_bytes: u64,
    pub(crate) list_time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            object_bytes: 16 * MIB,
            page_bytes: 64 * MIB,
            discovery_bytes: 8 * MIB,
            nesting: 10_000,
            list_objects: 10_000_000,
            list_pages: 100_000,
            list_bytes: 4 << 30,
            list_time: Duration::from_secs(30 * 60),
        }
    }
}

impl Limits {
    /// One object, list item or watch event. Default 16 MiB; etcd stores at most 1.5 MiB.
    #[must_use]
    pub fn object_bytes(mut self, bytes: usize) -> Self {
        self.object_bytes = bytes;
        self
    }

    /// One page of a list. A larger page is fetched again with fewer items. Default 64 MiB.
    #[must_use]
    pub fn page_bytes(mut self, bytes: usize) -> Self {
        self.page_bytes = bytes;
        self
    }

    /// One discovery document. Default 8 MiB.
    #[must_use]
    pub fn discovery_bytes(mut self, bytes: usize) -> Self {
        self.discovery_bytes = bytes;
        self
    }

    /// Depth of the JSON that lists and watches skip over. Default 10,000, as in the API server.
    /// A body that is decoded in full is also held to `serde_json`'s 128 levels.
    #[must_use]
    pub fn nesting(mut self, levels: usize) -> Self {
        self.nesting = levels;
        self
    }

    /// Objects in one list, over all its pages. Default 10,000,000.
    #[must_use]
    pub fn list_objects(mut self, objects: usize) -> Self {
        self.list_objects = objects;
        self
    }

    /// Pages in one list, which ends an endless chain of continue tokens. Default 100,000.
    #[must_use]
    pub fn list_pages(mut self, pages: usize) -> Self {
        self.list_pages = pages;
        self
    }

    /// Bytes of one list after decompression, over all its pages or streamed. Default 4 GiB.
    #[must_use]
    pub fn list_bytes(mut self, bytes: u64) -> Self {
        self.list_bytes = bytes;
        self
    }

    /// How long one list may take, over all its pages or streamed. Default 30 minutes. One that brings
    /// no whole object for the client's [timeout](crate::ClientBuilder::timeout) ends sooner.
    #[must_use]
    pub fn list_time(mut self, time: Duration) -> Self {
        self.list_time = time;
        self
    }
}
