//! Reads single workspaces whose objects a pinned informer dropped before it heard of their
//! bindings. The watch goes on meanwhile.

use super::{
    options::{WatchContext, WatchSpec},
    version,
    writer::StoreWriter,
};
use crate::{
    model::{ClusterName, ClusterScope, GroupKey, Item, Result, syntax},
    wire::list::{Encoding, list_all},
};
use tokio::task::JoinSet;

const CONCURRENT_READS: usize = 8;
/// For more workspaces than this, one relist is cheaper.
const MAX_WORKSPACES: usize = 256;

pub(super) struct Backfill<T> {
    context: WatchContext,
    scope: ClusterScope,
    spec: WatchSpec,
    reads: JoinSet<WorkspaceList<T>>,
}

pub(super) struct WorkspaceList<T> {
    cluster: ClusterName,
    items: Result<Vec<T>>,
}

impl<T: Item> Backfill<T> {
    pub(super) fn new(context: &WatchContext, scope: &ClusterScope, spec: &WatchSpec) -> Self {
        Self {
            context: context.clone(),
            scope: scope.clone(),
            spec: spec.clone(),
            reads: JoinSet::new(),
        }
    }

    /// Starts to read workspaces that the filters keep, and whose objects were dropped. Returns
    /// false if that takes a relist instead.
    pub(super) fn start(&mut self, writer: &mut StoreWriter<T>) -> bool {
        let missed = writer
            .filters
            .missed()
            .filter(|missed| missed.len() <= MAX_WORKSPACES);
        let Some(missed) = missed.filter(|_| self.spec.is_pinned::<T>(&self.scope)) else {
            return false;
        };
        for cluster in missed {
            if self.reads.len() < CONCURRENT_READS && writer.begin_backfill(&cluster) {
                let scope = ClusterScope::single(self.scope.endpoint.clone(), cluster.clone());
                let items = list(self.context.clone(), scope, self.spec.clone());
                self.reads.spawn(async {
                    WorkspaceList {
                        cluster,
                        items: items.await,
                    }
                });
            }
        }
        true
    }

    /// Cancel-safe. `None` if nothing is being read.
    pub(super) async fn next(&mut self) -> Option<WorkspaceList<T>> {
        self.reads.join_next().await?.ok()
    }

    pub(super) fn cancel(&mut self, writer: &mut StoreWriter<T>) {
        self.reads = JoinSet::new();
        writer.backfilling.clear();
    }
}

async fn list<T: Item>(
    context: WatchContext,
    scope: ClusterScope,
    spec: WatchSpec,
) -> Result<Vec<T>> {
    // What is known of this workspace may be older than its binding.
    context
        .discovery
        .invalidate(&GroupKey::new(&scope, spec.resource.group()));
    let query = version::query::<T>(&context, &scope, &spec, Encoding::MetadataJson).await?;
    list_all(&context.transport, &query).await
}

impl<T: Item> WorkspaceList<T> {
    /// Adds what a watch that has reached `resource_version` has not told and will not tell.
    /// Returns false if the read failed.
    pub(super) fn apply(self, writer: &mut StoreWriter<T>, resource_version: &str) -> bool {
        let Self { cluster, items } = self;
        let mut items = match items {
            Ok(items) => items,
            Err(error) => {
                tracing::info!(%cluster, %error, "a new workspace cannot be read, so the informer lists again");
                return false;
            }
        };
        // Taking these now would let the watch set them back to an older state.
        items.retain(|it| !syntax::is_older(resource_version, it.as_ref().resource_version()));
        writer.end_backfill(&cluster, items, resource_version);
        true
    }
}
