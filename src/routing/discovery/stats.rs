/// Counters of the discovery map since the client was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DiscoveryStats {
    /// Lookups answered without I/O.
    pub hits: u64,
    /// Lookups that waited for a fetch, their own or another's.
    pub misses: u64,
    /// Fetches begun, background refreshes included. One fetch reads a group and its versions.
    pub fetches: u64,
    /// Fetches that failed.
    pub failures: u64,
    /// Entries pushed out by the capacity.
    pub evictions: u64,
    /// Routes for which `kcp.io/original-api-version` was malformed or named another group.
    pub ignored_annotations: u64,
    /// Entries now.
    pub entries: usize,
    /// The most entries that the map holds.
    pub capacity: usize,
}
