//! A bearer token that is kept in a file, and rotated there.
//!
//! kube's own reader fails on the line break that ends most files, and keeps sending a replaced
//! token for up to a minute.

use crate::error::{Error, ErrorKind, Result};
use http::HeaderValue;
use parking_lot::Mutex;
use std::{path::PathBuf, time::Duration};
use tokio::time::Instant;

/// As in client-go.
const REREAD_AFTER: Duration = Duration::from_secs(60);

pub(super) struct TokenFile {
    path: PathBuf,
    latest: Mutex<Option<(HeaderValue, Instant)>>,
}

impl TokenFile {
    /// Takes the token file out of `config`, if that is the credential which kube would use.
    pub(super) fn take_from(config: &mut kube::Config) -> Option<Self> {
        let user = &mut config.auth_info;
        if user.auth_provider.is_some() || user.password.is_some() || user.token.is_some() {
            return None;
        }
        let path = user.token_file.take()?.into();
        user.exec = None;
        Some(Self {
            path,
            latest: Mutex::default(),
        })
    }

    /// The value of the `Authorization` header.
    pub(super) fn header(&self) -> Result<HeaderValue> {
        let latest = self.latest.lock().clone();
        match latest {
            Some((header, read_at)) if read_at.elapsed() < REREAD_AFTER => Ok(header),
            // The file may be missing or empty in the middle of a rotation.
            Some((header, _)) => Ok(self.read().unwrap_or(header)),
            None => self.read(),
        }
    }

    /// Whether the file now holds another token than the one that the server refused.
    pub(super) fn has_replaced(&self, refused: &HeaderValue) -> bool {
        self.read().is_ok_and(|header| header != refused)
    }

    fn read(&self) -> Result<HeaderValue> {
        let refuse = |why: &dyn std::fmt::Display| {
            let path = self.path.display();
            let message = format!("cannot get credentials: the token file {path}: {why}");
            Error::new(ErrorKind::Config, message)
        };
        let text = std::fs::read_to_string(&self.path).map_err(|why| refuse(&why))?;
        let token = text.trim_start_matches('\u{feff}').trim();
        if token.is_empty() {
            return Err(refuse(&"it is empty"));
        }
        let mut header = HeaderValue::try_from(format!("Bearer {token}"))
            .map_err(|_| refuse(&"it holds more than one line of text"))?;
        header.set_sensitive(true);
        *self.latest.lock() = Some((header.clone(), Instant::now()));
        Ok(header)
    }
}
