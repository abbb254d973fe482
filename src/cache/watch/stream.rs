//! One watch request, read as typed events.

use super::options::WatchContext;
use crate::{
    model::{Error, ErrorKind, Item, Result},
    wire::{
        backoff,
        decode::{self, Decoder, Format, Frame, WatchReader},
        list::{self, Listed, Query},
        transport::{self, Gathering, Response},
    },
};
use bytes::Bytes;
use std::time::Duration;
use tokio::time::Instant;

/// How long after its own timeout a server may still take to close a watch.
const GRACE: Duration = Duration::from_secs(5);

pub(super) enum WatchEvent<T> {
    Object {
        item: Listed<T>,
        deleted: bool,
    },
    /// A streaming list has sent its last initial object.
    Listed {
        resource_version: String,
    },
    Failed(Error),
}

pub(super) struct WatchResponse<T> {
    response: Response,
    reader: WatchReader,
    pub(super) opened: Instant,
    pub(super) timeout: Duration,
    /// When the last whole frame came. Bytes that never add up to one are no sign of life.
    pub(super) last_heard: Option<Instant>,
    /// That of the last frame read, whether or not a filter let it through.
    pub(super) resource_version: String,
    /// Read, and not yet taken.
    pub(super) events: Vec<WatchEvent<T>>,
}

impl<T: Item> WatchResponse<T> {
    /// A watch from `resource_version`, or else a streaming list.
    pub(super) async fn open(
        context: &WatchContext,
        query: &Query,
        resource_version: Option<&str>,
    ) -> Result<Self> {
        let timeout =
            Duration::from_secs(backoff::jitter(context.options.timeout).as_secs().max(1));
        let response = context
            .transport
            .open(&query.watch(resource_version, timeout)?)
            .await?;
        Ok(Self {
            reader: WatchReader::new(
                Format::from_content_type(response.content_type()),
                context.transport.limits,
            ),
            response,
            opened: Instant::now(),
            timeout,
            last_heard: None,
            resource_version: resource_version.unwrap_or_default().to_owned(),
            events: Vec::new(),
        })
    }

    /// When a connection that still has not ended must be dead.
    pub(super) fn silent_at(&self) -> Instant {
        let end = self.opened + self.timeout;
        self.last_heard.map_or(end, |heard| heard.max(end)) + GRACE.min(self.timeout)
    }

    /// Whether the server should have ended the stream by now.
    pub(super) fn is_overdue(&self) -> bool {
        self.opened.elapsed() > self.timeout + GRACE
    }

    pub(super) fn gather(&self) -> Option<Gathering> {
        self.response.gather()
    }

    /// Cancel-safe. `None` if the server closed the stream or the connection broke.
    pub(super) async fn chunk(&mut self) -> Option<Bytes> {
        self.response
            .chunk()
            .await
            .inspect_err(|error| tracing::debug!(%error, "the watch broke"))
            .ok()?
    }

    /// Adds the events of `chunk`, and returns how many objects it had. Nothing follows a `Failed`.
    pub(super) fn read(&mut self, chunk: &[u8], query: &Query, decoder: &mut Decoder) -> usize {
        let Self {
            reader,
            resource_version,
            events,
            ..
        } = self;
        let (mut heard, mut objects) = (false, 0);
        let read = reader.push(chunk, decoder, &mut |frame| {
            heard = true;
            if matches!(events.last(), Some(WatchEvent::Failed(_))) {
                return;
            }
            let (item, deleted) = match frame {
                Frame::Upsert(item) => (item, false),
                Frame::Deleted(item) => (item, true),
                Frame::Error(status) => {
                    return events.push(WatchEvent::Failed(transport::from_watch_event(
                        &status,
                        query.resource.holds_secrets(),
                    )));
                }
                Frame::Bookmark {
                    resource_version: marked,
                    initial_events_end,
                } => {
                    advance(resource_version, &marked);
                    return events.extend(initial_events_end.then_some(WatchEvent::Listed {
                        resource_version: marked,
                    }));
                }
            };
            objects += 1;
            advance(resource_version, version_of(&item));
            events
                .extend(list::accept(query, item).map(|item| WatchEvent::Object { item, deleted }));
        });
        events.extend(read.err().map(WatchEvent::Failed));
        if heard {
            self.last_heard = Some(Instant::now());
        }
        objects
    }
}

fn version_of<'a>(item: &'a decode::Item<'_>) -> &'a str {
    match item {
        Ok(decoded) => decoded.object.resource_version(),
        Err(bad) => bad.resource_version.as_deref().unwrap_or_default(),
    }
}

fn advance(current: &mut String, next: &str) {
    if !next.is_empty() {
        next.clone_into(current);
    }
}

pub(super) fn broken(why: &str) -> Error {
    Error::new(ErrorKind::Unavailable, why)
}
