//! Watches. Each reads the shard's history at its client's pace, so none needs a task or a queue.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::list::{ListOptions, check_reached, forbidden_option};
use super::view::{View, append};
use crate::testing::error::{Error, Result};
use crate::testing::json::Json;
use crate::testing::state::store::{Change, Scope, Stored};
use crate::testing::state::watchers::Order;
use crate::testing::state::world::World;

/// Events per chunk of the response.
const BATCH: usize = 128;
const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);
const DEFAULT_TIMEOUT_SECONDS: u64 = 30 * 60;

pub(crate) struct Watch {
    view: View,
    options: ListOptions,
    scope: Scope,
    initial: std::vec::IntoIter<Arc<Stored>>,
    /// Every change up to this revision has been sent.
    cursor: u64,
    changed: watch::Receiver<()>,
    orders: mpsc::Receiver<Order>,
    deadline: Instant,
    next_bookmark: Instant,
    initial_bookmark_due: bool,
    bookmark_due: bool,
    close_after: Option<u64>,
    failure: Option<Error>,
    silent: bool,
    ended: bool,
}

impl Watch {
    pub(crate) fn open(world: &mut World, view: View, options: ListOptions) -> Result<Self> {
        match (
            options.send_initial_events,
            options.resource_version_match.as_str(),
        ) {
            (Some(_), "NotOlderThan") | (None, "") => {}
            _ => {
                let why = "a watch takes sendInitialEvents and resourceVersionMatch=NotOlderThan only together";
                return Err(forbidden_option("resourceVersionMatch", why));
            }
        }
        let (shard, resource) = (
            &mut world.shards[view.collection.shard],
            view.collection.resource(),
        );
        // A plain watch from the future is not refused: it is silent until the shard gets there.
        if options.send_initial_events == Some(true) {
            check_reached(&shard.store, options.resource_version)?;
        }
        let scope = options.scope(&view.collection);
        let resume = options.resource_version.filter(|&asked| asked > 0);
        let (cursor, mut initial) = if options.send_initial_events.unwrap_or(resume.is_none()) {
            let all = shard.store.scan(resource, scope.clone());
            (
                shard.store.revision(),
                all.filter(|o| view.collection.shows(o) && options.selector.matches(&o.value))
                    .cloned()
                    .collect(),
            )
        } else {
            (resume.unwrap_or(shard.store.revision()), Vec::new())
        };
        view.collection.arrange(&mut initial);
        let timeout = options
            .timeout_seconds
            .map_or(DEFAULT_TIMEOUT_SECONDS, |s| s.min(u32::MAX.into()));
        Ok(Self {
            initial: initial.into_iter(),
            cursor,
            changed: shard.store.subscribe(resource),
            orders: shard.watchers.register(resource, &scope),
            deadline: Instant::now() + Duration::from_secs(timeout),
            next_bookmark: Instant::now() + BOOKMARK_INTERVAL,
            initial_bookmark_due: options.send_initial_events == Some(true) && options.bookmarks,
            bookmark_due: false,
            close_after: None,
            failure: (cursor < shard.store.oldest(resource)).then(|| too_old(cursor)),
            silent: false,
            ended: false,
            view,
            options,
            scope,
        })
    }

    pub(crate) fn obey(&mut self, order: Order) {
        match order {
            Order::Close(revision) => self.close_after = Some(self.close_after.unwrap_or(revision)),
            Order::Fail(error) => self.failure = Some(error),
            Order::Bookmark => self.bookmark_due = self.options.bookmarks,
            Order::Silence => self.silent = true,
        }
    }

    /// The response body. An error in it stands for a broken connection.
    pub(crate) fn into_stream(
        self,
        world: Arc<Mutex<World>>,
    ) -> impl Stream<Item = io::Result<Bytes>> + Send {
        stream::unfold((self, world), |(mut watch, world)| async move {
            let chunk = watch.next_chunk(&world).await?;
            Some((chunk, (watch, world)))
        })
    }

    async fn next_chunk(&mut self, world: &Mutex<World>) -> Option<io::Result<Bytes>> {
        while !self.ended {
            while let Ok(order) = self.orders.try_recv() {
                self.obey(order);
            }
            if self.orders.is_closed() {
                self.ended = true;
                return Some(Err(io::Error::new(
                    io::ErrorKind::ConnectionReset,
                    "the watch was cut",
                )));
            }
            let mut chunk = Vec::new();
            if let Some(error) = self.failure.take() {
                self.ended = true;
                event(&mut chunk, "ERROR", &error.to_status());
            } else if self.silent {
                self.ended = self.close_after.is_some();
                if !self.ended
                    && let Some(order) = self.orders.recv().await
                {
                    self.obey(order);
                }
            } else if !self.advance(world, &mut chunk) {
                self.idle().await;
            }
            if !chunk.is_empty() {
                return Some(Ok(chunk.into()));
            }
        }
        None
    }

    /// Writes the next events. False means that the watch has caught up and has nothing to say.
    fn advance(&mut self, world: &Mutex<World>, chunk: &mut Vec<u8>) -> bool {
        if self.initial.len() > 0 {
            for object in self.initial.by_ref().take(BATCH) {
                event(chunk, "ADDED", &self.view.show(&object));
            }
            return true;
        }
        if std::mem::take(&mut self.initial_bookmark_due) {
            self.bookmark(
                chunk,
                json!({"annotations": {"k8s.io/initial-events-end": "true"}}),
            );
            return true;
        }
        self.changed.mark_unchanged();
        let (changes, revision) = {
            let store = &world.lock().shards[self.view.collection.shard].store;
            (
                store.changes(self.view.collection.resource(), self.cursor, BATCH),
                store.revision(),
            )
        };
        let Some(mut changes) = changes else {
            self.failure = Some(too_old(self.cursor));
            return true;
        };
        if Instant::now() >= self.deadline && self.close_after.is_none() {
            self.close_after = Some(revision);
            self.obey(Order::Bookmark);
        }
        let last = self.close_after.unwrap_or(revision);
        changes.retain(|change| change.revision <= last);
        if let Some(newest) = changes.last() {
            self.cursor = newest.revision;
            changes
                .iter()
                .for_each(|change| self.describe(change, chunk));
            return true;
        }
        self.cursor = self.cursor.max(last);
        if std::mem::take(&mut self.bookmark_due) && self.cursor <= revision {
            self.bookmark(chunk, json!({}));
        }
        self.ended = self.close_after.is_some();
        self.ended || !chunk.is_empty()
    }

    async fn idle(&mut self) {
        tokio::select! {
            _ = self.changed.changed() => {}
            order = self.orders.recv() => order.into_iter().for_each(|order| self.obey(order)),
            () = sleep_until(self.deadline) => {}
            () = sleep_until(self.next_bookmark), if self.options.bookmarks => {
                self.next_bookmark = Instant::now() + BOOKMARK_INTERVAL;
                self.obey(Order::Bookmark);
            }
        }
    }

    /// An object that enters or leaves the selection is added or deleted.
    fn describe(&self, change: &Change, chunk: &mut Vec<u8>) {
        let selected = |o: &&Stored| {
            self.scope.contains(&o.key)
                && self.view.collection.shows(o)
                && self.options.selector.matches(&o.value)
        };
        match (
            change.old.as_deref().filter(selected),
            change.new.as_deref().filter(selected),
        ) {
            (None, Some(new)) => event(chunk, "ADDED", &self.view.show(new)),
            (Some(_), Some(new)) => event(chunk, "MODIFIED", &self.view.show(new)),
            (Some(old), None) => {
                let mut last = self.view.show(old);
                last.set(
                    &["metadata", "resourceVersion"],
                    change.revision.to_string(),
                );
                event(chunk, "DELETED", &last);
            }
            (None, None) => {}
        }
    }

    fn bookmark(&self, chunk: &mut Vec<u8>, mut metadata: Value) {
        metadata.set(&["resourceVersion"], self.cursor.to_string());
        event(chunk, "BOOKMARK", &self.view.with_metadata(metadata));
    }
}

fn too_old(revision: u64) -> Error {
    Error::new(410, format!("too old resource version: {revision}"))
}

fn event(chunk: &mut Vec<u8>, kind: &str, object: &Value) {
    chunk.extend_from_slice(format!(r#"{{"type":"{kind}","object":"#).as_bytes());
    append(chunk, object);
    chunk.extend_from_slice(b"}\n");
}
