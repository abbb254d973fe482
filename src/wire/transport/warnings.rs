//! Logs the `Warning` headers of replies, such as those for a deprecated version, once each.

use http::{HeaderMap, header::WARNING};
use lru::LruCache;
use parking_lot::Mutex;
use std::{
    hash::{BuildHasher, RandomState},
    num::NonZeroUsize,
};

const REMEMBERED: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

pub(crate) struct Warnings {
    hasher: RandomState,
    logged: Mutex<LruCache<u64, ()>>,
}

impl Default for Warnings {
    fn default() -> Self {
        Self {
            hasher: RandomState::new(),
            logged: Mutex::new(LruCache::new(REMEMBERED)),
        }
    }
}

impl Warnings {
    pub(super) fn log(&self, headers: &HeaderMap, redact: impl Fn(&str) -> String) {
        for header in headers.get_all(WARNING) {
            let hash = self.hasher.hash_one(header);
            if self.logged.lock().put(hash, ()).is_some() {
                continue;
            }
            // `299 - "text"`, in which only quotes and backslashes are escaped, as in JSON.
            let header = String::from_utf8_lossy(header.as_bytes());
            let quoted = header.splitn(3, ' ').last().unwrap_or_default();
            let text = serde_json::Deserializer::from_str(quoted)
                .into_iter()
                .next();
            let text: String = text
                .and_then(Result::ok)
                .unwrap_or_else(|| header.to_string());
            tracing::warn!("the server warns: {}", redact(&text));
        }
    }
}
