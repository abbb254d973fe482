//! The log of the latest requests.

use std::collections::VecDeque;

use super::request::{Request, Verb};

const CAPACITY: usize = 50_000;

/// A request that the server received. It holds no body and no credentials.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LoggedRequest {
    /// The HTTP method.
    pub method: http::Method,
    /// The path as it was sent, still percent-encoded.
    pub path: String,
    /// The query as it was sent, without the `?`.
    pub query: String,
    /// The reply's status code, or 0 while none has been sent.
    pub status: u16,
    /// The request's Kubernetes verb.
    pub verb: Verb,
    /// The name of the shard that received it, or `front-proxy`.
    pub shard: String,
}

impl std::fmt::Display for LoggedRequest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let separator = if self.query.is_empty() { "" } else { "?" };
        write!(
            f,
            "{} {}{separator}{} {}",
            self.method, self.path, self.query, self.status
        )
    }
}

#[derive(Default)]
pub(crate) struct Log {
    entries: VecDeque<LoggedRequest>,
    /// The number of the first entry.
    first: usize,
}

impl Log {
    /// Notes a request's arrival, and returns its number.
    pub(super) fn begin(&mut self, shard: &str, request: &Request) -> usize {
        if self.entries.len() == CAPACITY {
            self.entries.pop_front();
            self.first += 1;
        }
        self.entries.push_back(LoggedRequest {
            method: request.method.clone(),
            path: request.path.clone(),
            query: request.query.clone(),
            status: 0,
            verb: request.verb,
            shard: shard.into(),
        });
        self.first + self.entries.len() - 1
    }

    pub(super) fn finish(&mut self, number: usize, status: u16) {
        if let Some(entry) = number
            .checked_sub(self.first)
            .and_then(|index| self.entries.get_mut(index))
        {
            entry.status = status;
        }
    }

    pub(crate) fn entries(&self) -> Vec<LoggedRequest> {
        self.entries.iter().cloned().collect()
    }

    pub(crate) fn clear(&mut self) {
        self.first += std::mem::take(&mut self.entries).len();
    }
}
