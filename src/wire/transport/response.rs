//! Reads a reply's body within limits.

use super::http2::{Gathering, Traffic};
use crate::model::{Error, ErrorKind, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use std::sync::Arc;

pub(super) type Body = UnsyncBoxBody<Bytes, kube::Error>;

/// One read can bring half a megabyte, and the runtime shares a thread by polls, not by work.
/// Subscribers there would fall behind, and their queues would hold the former states.
const MAX_CHUNK: usize = 128 << 10;

/// A reply whose body is still to be read.
pub(crate) struct Response {
    pub(super) head: http::response::Parts,
    body: Body,
    /// The rest of the last read.
    unread: Bytes,
}

impl Response {
    pub(super) fn new(response: http::Response<Body>) -> Self {
        let (head, body) = response.into_parts();
        Self {
            head,
            body,
            unread: Bytes::new(),
        }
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
        if !self.unread.is_empty() {
            tokio::task::yield_now().await;
        } else if let Some(data) = self.read().await? {
            self.unread = data;
        } else {
            return Ok(None);
        }
        Ok(Some(match self.unread.len() {
            ..=MAX_CHUNK => std::mem::take(&mut self.unread),
            _ => self.unread.split_to(MAX_CHUNK),
        }))
    }

    async fn read(&mut self) -> Result<Option<Bytes>> {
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

#[cfg(test)]
mod tests {
    use super::*;
    use futures_util::FutureExt;

    #[tokio::test]
    async fn a_large_read_comes_whole_with_a_turn_for_others_between_its_pieces() {
        let sent = Vec::from_iter((0..2 * MAX_CHUNK + 1).map(|at| (at % 251) as u8));
        let body = http_body_util::Full::from(sent.clone()).map_err(|never| match never {});
        let mut response = Response::new(http::Response::new(body.boxed_unsync()));
        let mut received = Vec::new();
        for length in [MAX_CHUNK, MAX_CHUNK, 1] {
            assert!(received.is_empty() || response.chunk().now_or_never().is_none());
            let chunk = response.chunk().await.unwrap().unwrap();
            assert_eq!(chunk.len(), length);
            received.extend(chunk);
        }
        assert!(received == sent && response.chunk().await.unwrap().is_none());
    }
}
