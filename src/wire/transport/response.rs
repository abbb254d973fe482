//! Reads a reply's body within limits.

use super::http2::{Gathering, Traffic};
use crate::model::{Error, ErrorKind, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use std::sync::Arc;

pub(super) type Body = UnsyncBoxBody<Bytes, kube::Error>;

/// A reply whose body is still to be read.
pub(crate) struct Response {
    pub(super) head: http::response::Parts,
    body: Body,
}

impl Response {
    pub(super) fn new(response: http::Response<Body>) -> Self {
        let (head, body) = response.into_parts();
        Self { head, body }
    }

    pub(crate) fn content_type(&self) -> &str {
        let value = self.head.headers.get(http::header::CONTENT_TYPE);
        value
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default()
    }

    /// Has the connection read in fewer, larger pieces, where it can.
    pub(crate) fn gather(&self) -> Option<Gathering> {
        self.head
            .extensions
            .get::<Arc<Traffic>>()
            .map(Traffic::gather)
    }

    /// The next piece of the body, or `None` at its end. Cancel-safe.
    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>> {
        while let Some(frame) = self.body.frame().await {
            if let Ok(data) = frame.map_err(Error::from)?.into_data() {
                return Ok(Some(data));
            }
        }
        Ok(None)
    }

    pub(super) async fn collect(&mut self, max_bytes: usize) -> Result<Bytes> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            if body.len() + chunk.len() > max_bytes {
                let message = format!("the reply is larger than the limit of {max_bytes} bytes");
                return Err(Error::new(ErrorKind::LimitExceeded, message).hint("see Limits"));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body.into())
    }
}
