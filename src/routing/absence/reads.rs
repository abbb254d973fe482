//! The live reads that proofs are made of. They name their versions, and so need no discovery.

use super::judge::Judge;
use crate::{
    model::{Binding, Error, ErrorKind, Full, Item, Resource, Result, View, parse},
    wire::{
        list::{self, Encoding, METADATA_JSON, Query},
        transport::{JSON, Request},
    },
};
use serde_json::Value;

/// Whether `error` is a 404 about one of `plural` by name, and not about a URL.
pub(crate) fn names(error: &Error, plural: &str) -> bool {
    error
        .refusal()
        .is_some_and(|reply| reply.code == 404 && reply.plural == plural && !reply.name.is_empty())
}

impl Judge<'_> {
    /// The metadata of a cluster-scoped object; `None` if the server says that it is missing.
    pub(super) async fn metadata(
        &self,
        view: &View,
        resource: &str,
        name: &str,
    ) -> Result<Option<Value>> {
        self.read(view, &resource.parse()?, name, METADATA_JSON)
            .await
    }

    /// As [`metadata`](Self::metadata), for the whole object.
    pub(super) async fn get(
        &self,
        view: &View,
        resource: &Resource,
        name: &str,
    ) -> Result<Option<Value>> {
        self.read(view, resource, name, JSON).await
    }

    async fn read(
        &self,
        view: &View,
        resource: &Resource,
        name: &str,
        accept: &'static str,
    ) -> Result<Option<Value>> {
        let version = resource.version().unwrap_or_default();
        let request = Request::collection(view, resource, version, None)?.named(name, None)?;
        let max_bytes = self.transport.limits.object_bytes;
        match self
            .transport
            .call(&request.accept(accept), max_bytes)
            .await
        {
            Ok(reply) => parse(reply.body()).map(Some),
            Err(error) if names(&error, resource.plural()) && !names_path(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn bindings(&self, view: &View) -> Result<Vec<Full<Binding>>> {
        let query = Query::all(view, Binding::resource()?, Encoding::Full);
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
    names(error, "workspaces") && error.refusal().is_some_and(|it| it.name.contains(':'))
}
