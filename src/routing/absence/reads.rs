//! The live reads that proofs are made of. They name their versions, and so need no discovery.

use super::prover::Prover;
use crate::{
    model::{Binding, ClusterScope, Error, ErrorKind, Full, Item, Resource, Result},
    wire::{
        list::{self, Encoding, METADATA_JSON, Query},
        transport::{JSON, Request},
    },
};
use serde_json::Value;

/// Whether `error` is a 404 about one of `plural` by name, and not about a URL.
pub(crate) fn names(error: &Error, plural: &str) -> bool {
    error
        .api_status()
        .is_some_and(|reply| reply.code == 404 && reply.plural == plural && !reply.name.is_empty())
}

impl Prover<'_> {
    /// The metadata of a cluster-scoped object; `None` if the server says that it is missing.
    pub(super) async fn metadata(
        &self,
        scope: &ClusterScope,
        resource: &str,
        name: &str,
    ) -> Result<Option<Value>> {
        self.read(scope, &resource.parse()?, name, METADATA_JSON)
            .await
    }

    /// As [`metadata`](Self::metadata), for the whole object.
    pub(super) async fn get(
        &self,
        scope: &ClusterScope,
        resource: &Resource,
        name: &str,
    ) -> Result<Option<Value>> {
        self.read(scope, resource, name, JSON).await
    }

    async fn read(
        &self,
        scope: &ClusterScope,
        resource: &Resource,
        name: &str,
        accept: &'static str,
    ) -> Result<Option<Value>> {
        let request = Request::of(scope, resource)?
            .named(name, None)?
            .accept(accept);
        let max_bytes = self.transport.limits.object_bytes;
        match self.transport.json(&request, max_bytes).await {
            Err(error) if names(&error, resource.plural()) && !names_path(&error) => Ok(None),
            read => read.map(Some),
        }
    }

    pub(super) async fn bindings(&self, scope: &ClusterScope) -> Result<Vec<Full<Binding>>> {
        let query = Query::all(scope, Binding::resource()?, Encoding::Full);
        list::list_all(self.transport, &query).await
    }

    /// A list of a resource that only some servers have.
    pub(super) async fn list_if_served<T: Item>(&self, query: &Query) -> Result<Vec<T>> {
        match list::list_all(self.transport, query).await {
            Err(error) if error.kind() == ErrorKind::NotServed => Ok(Vec::new()),
            listed => listed,
        }
    }
}

/// A shard answers for a path that it cannot resolve as for a missing Workspace of that name.
pub(super) fn names_path(error: &Error) -> bool {
    names(error, "workspaces") && error.api_status().is_some_and(|it| it.name.contains(':'))
}
