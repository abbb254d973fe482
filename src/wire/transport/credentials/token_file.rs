//! A bearer token that is kept in a file, and rotated there.
//!
//! kube's own reader fails on the line break that ends most files, and keeps sending a replaced
//! token for up to a minute.

use super::{bearer, unusable};
use crate::model::Result;
use http::HeaderValue;
use parking_lot::Mutex;
use std::{path::PathBuf, time::Duration};
use tokio::time::Instant;

/// As in client-go.
const REREAD_AFTER: Duration = Duration::from_secs(60);

pub(super) struct TokenFile {
    path: PathBuf,
    inline: Option<HeaderValue>,
    latest: Mutex<Option<(HeaderValue, Instant)>>,
}

impl TokenFile {
    /// `inline`, unless empty, is the token for as long as the file cannot be read.
    pub(super) fn new(path: PathBuf, inline: &str) -> Self {
        Self {
            path,
            inline: bearer(inline).ok().filter(|_| !inline.is_empty()),
            latest: Mutex::default(),
        }
    }

    /// The value of the `Authorization` header.
    pub(super) fn header(&self) -> Result<HeaderValue> {
        let latest = self.latest.lock().clone();
        match latest {
            Some((header, read_at)) if read_at.elapsed() < REREAD_AFTER => Ok(header),
            // The file may be missing or empty in the middle of a rotation.
            Some((header, _)) => Ok(self.read().unwrap_or(header)),
            None => self
                .read()
                .or_else(|error| self.inline.clone().ok_or(error)),
        }
    }

    /// Whether the file now holds another token than the one that the server refused.
    pub(super) fn has_replaced(&self, refused: &HeaderValue) -> bool {
        self.read().is_ok_and(|header| header != refused)
    }

    fn read(&self) -> Result<HeaderValue> {
        let refuse = |why: &dyn std::fmt::Display| {
            unusable(format_args!(
                "the token file {}: {why}",
                self.path.display()
            ))
        };
        let text = std::fs::read_to_string(&self.path).map_err(|why| refuse(&why))?;
        let token = text.trim_start_matches('\u{feff}').trim();
        if token.is_empty() {
            return Err(refuse(&"it is empty"));
        }
        let header = bearer(token).map_err(|_| refuse(&"it holds more than one line of text"))?;
        *self.latest.lock() = Some((header.clone(), Instant::now()));
        Ok(header)
    }
}
