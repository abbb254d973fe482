//! One list, and the watches that follow from it.

use super::{
    machine::Start,
    options::WatchContext,
    stream::{WatchEvent, WatchResponse, broken},
    writer::{PendingList, StoreWriter},
};
use crate::{
    model::{ClusterScope, EndpointKind, Error, ErrorKind, Item, Result, syntax},
    routing::absence::Subject,
    wire::{
        decode::Decoder,
        list::{self, ItemSink, ListBudget, Pager, Query, no_resource_version},
    },
};
use std::time::Duration;
use tokio::time::timeout;

/// A streaming list that is quiet for this long comes from a server that does not know them.
const STREAMING_IDLE_TIMEOUT: Duration = Duration::from_secs(5);
/// A streaming list of more objects is read in fewer, larger pieces.
const SHORT_LIST: usize = 100;

pub(super) struct ListWatch<T> {
    query: Query,
    decoder: Decoder,
    /// Where the next watch resumes.
    pub(super) resource_version: String,
    /// The rest of a streaming list, which goes on as the first watch.
    open: Option<WatchResponse<T>>,
}

/// A shard answers its admin for a cluster that it does not host as if that were empty.
async fn expect_host<T: Item>(
    context: &WatchContext,
    scope: &ClusterScope,
    listing: &PendingList<'_, T>,
) -> Result<()> {
    let is_on_shard = scope.endpoint.kind() == EndpointKind::Server
        && scope
            .cluster
            .as_ref()
            .is_some_and(|cluster| !cluster.is_implicit());
    if is_on_shard && listing.empties_the_store() {
        let presence = context.prover().presence(Subject::Workspace(scope)).await;
        // As a 404 it would pass for a missing API.
        presence
            .known()
            .map_err(|error| error.with_kind(ErrorKind::Unavailable))?;
    }
    Ok(())
}

impl<T: Item> ListWatch<T> {
    pub(super) async fn from_list(
        context: &WatchContext,
        query: Query,
        writer: &mut StoreWriter<T>,
    ) -> Result<Self> {
        let mut this = Self::new(context, query);
        let mut listing = writer.begin_list();
        let mut pager = Pager {
            transport: &context.transport,
            query: &this.query,
            decoder: &mut this.decoder,
            page_size: context.options.page_size,
        };
        this.resource_version = pager.list(&mut listing).await?;
        if this.resource_version.is_empty() {
            return Err(no_resource_version());
        }
        expect_host(context, &this.query.scope, &listing).await?;
        listing.commit(&this.resource_version);
        Ok(this)
    }

    pub(super) async fn from_stream(
        context: &WatchContext,
        query: Query,
        mut stream: WatchResponse<T>,
        writer: &mut StoreWriter<T>,
    ) -> Result<Self> {
        let mut this = Self::new(context, query);
        let (mut listing, mut budget) = (writer.begin_list(), ListBudget::new(&context.transport));
        let (mut listed, mut gathering) = (0, None);
        while this.resource_version.is_empty() {
            let is_overdue = stream.is_overdue();
            let chunk = budget
                .read(timeout(STREAMING_IDLE_TIMEOUT, stream.chunk()))
                .await?
                .ok();
            let chunk = chunk
                .filter(|_| !is_overdue)
                .ok_or_else(|| Error::new(ErrorKind::Timeout, "the streaming list did not end"))?;
            let chunk = chunk.ok_or_else(|| broken("the streaming list was cut"))?;
            let objects = stream.read(&chunk, &this.query, &mut this.decoder);
            budget.spend(chunk.len(), objects)?;
            listed += objects;
            if listed > SHORT_LIST && gathering.is_none() {
                gathering = stream.gather();
            }
            let mut events = std::mem::take(&mut stream.events).into_iter();
            let mut items = Vec::with_capacity(events.len());
            for event in events.by_ref() {
                match event {
                    WatchEvent::Object {
                        item,
                        deleted: false,
                    } => items.push(item),
                    WatchEvent::Object { .. } => {
                        return Err(broken("the streaming list has a deletion before its end"));
                    }
                    WatchEvent::Failed(error) => return Err(error),
                    WatchEvent::Listed { resource_version } if resource_version.is_empty() => {
                        return Err(no_resource_version());
                    }
                    WatchEvent::Listed { resource_version } => {
                        this.resource_version = resource_version;
                        break;
                    }
                }
            }
            stream.events.extend(events);

            listing.take(items.into_iter());
        }
        drop(gathering);
        expect_host(context, &this.query.scope, &listing).await?;
        listing.commit(&this.resource_version);
        stream.last_heard = None;
        this.open = Some(stream);
        Ok(this)
    }

    fn new(context: &WatchContext, query: Query) -> Self {
        Self {
            decoder: query.decoder(context.transport.limits),
            query,
            resource_version: String::new(),
            open: None,
        }
    }

    async fn probe(&mut self, context: &WatchContext) -> Result<String> {
        list::probe::<T>(&context.transport, &self.query).await
    }

    /// The next watch.
    pub(super) async fn watch(
        &mut self,
        context: &WatchContext,
        start: Start,
    ) -> Result<WatchResponse<T>> {
        if let Some(stream) = self.open.take() {
            return Ok(stream);
        }
        if start != Start::List {
            self.expect_binding(context).await?;
        }
        if start == Start::LastWatchUnverified {
            self.expect_server_ahead(context).await?;
        }
        let stream =
            WatchResponse::open(context, &self.query, Some(&self.resource_version)).await?;
        self.expect_binding(context).await?;
        Ok(stream)
    }

    /// A server restored from a backup accepts a watch from its future, and says nothing.
    async fn expect_server_ahead(&mut self, context: &WatchContext) -> Result<()> {
        let current = self.probe(context).await?;
        if syntax::is_older(&current, &self.resource_version) {
            let why = "the server has gone back to an older resourceVersion";
            return Err(Error::new(ErrorKind::Expired, why));
        }
        Ok(())
    }

    /// Only a virtual workspace that has a binding both before and after a watch opens is known
    /// not to have given a silent one.
    async fn expect_binding(&mut self, context: &WatchContext) -> Result<()> {
        let is_export = self.query.scope.endpoint.kind() == EndpointKind::Export;
        if is_export && self.probe(context).await?.is_empty() {
            return Err(no_resource_version());
        }
        Ok(())
    }

    /// Puts `chunk`, and whatever `stream` had read before, into the store.
    pub(super) fn apply(
        &mut self,
        stream: &mut WatchResponse<T>,
        chunk: &[u8],
        writer: &mut StoreWriter<T>,
        problems_changed: &mut bool,
    ) -> Result<()> {
        stream.read(chunk, &self.query, &mut self.decoder);
        let mut result = Ok(());
        let mut changes = Vec::with_capacity(stream.events.len());
        for event in std::mem::take(&mut stream.events) {
            match event {
                WatchEvent::Object { item, deleted } => {
                    // Without a key, only a new list can tell what this was about.
                    if let Some(bad) = item.as_ref().err().filter(|bad| bad.key.is_none()) {
                        result = Err(bad.error.clone().with_kind(ErrorKind::Decode));
                    }
                    changes.extend(writer.event(item, deleted, problems_changed));
                }
                WatchEvent::Listed { .. } => {}
                WatchEvent::Failed(error) => result = result.and(Err(error)),
            }
        }
        self.resource_version.clone_from(&stream.resource_version);
        writer.apply(changes, &self.resource_version);
        result
    }
}
