use super::presence::{Gone, Presence};
use crate::{
    model::{ClusterScope, Endpoint, Error, ErrorKind, Object, ObjectSource, Resource, Result},
    routing::discovery::Discovery,
    wire::{readiness::Readiness, transport::Transport},
};
use std::sync::Arc;

/// What is asked about, with the evidence that the caller has.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    /// A workspace. It is there only if this very endpoint serves it.
    Workspace(&'a ClusterScope),
    /// An API, in one workspace or in all behind an endpoint.
    Api(&'a ClusterScope, &'a Resource),
    /// An object of this source, for which a request got a 404 that names it.
    MissingObject(&'a ObjectSource),
    /// An APIBinding that is in no endpoint's fresh list.
    UnlistedBinding(&'a Object),
    /// A URL that has been withdrawn. It is there while it shows a binding, or if it is an
    /// initializer's or a terminator's, a workspace.
    Endpoint(&'a Endpoint),
}

/// Decides by live reads alone, and remembers nothing.
#[derive(Clone, Copy)]
pub(crate) struct Prover<'a> {
    pub(super) transport: &'a Transport,
    pub(super) discovery: &'a Arc<Discovery>,
    /// Where the Shards are listed, if the client is meant to send its credentials to them all.
    pub(super) shard_list: Option<&'a ClusterScope>,
}

/// `Ok(None)` is there, and an error is unknown.
pub(super) type Verdict = Result<Option<Gone>>;

impl<'a> Prover<'a> {
    pub(crate) fn new(transport: &'a Transport, discovery: &'a Arc<Discovery>) -> Self {
        Self {
            transport,
            discovery,
            shard_list: None,
        }
    }

    pub(crate) fn across_shards(self, shard_list: Option<&'a ClusterScope>) -> Self {
        Self { shard_list, ..self }
    }

    pub(crate) async fn presence(&self, subject: Subject<'_>) -> Presence {
        // Boxed, since these rare paths would otherwise enlarge the future of every write.
        let verdict = Box::pin(async {
            match subject {
                Subject::Workspace(scope) => self.workspace(scope).await,
                Subject::Api(scope, resource) => self.api(scope, resource).await,
                Subject::MissingObject(source) => self.missing_object(source).await,
                Subject::UnlistedBinding(binding) => self.unlisted_binding(binding).await,
                Subject::Endpoint(endpoint) => self.endpoint(endpoint).await,
            }
        });
        match verdict.await {
            Ok(None) => Presence::There(()),
            Ok(Some(gone)) => Presence::Gone(gone),
            Err(error) => Presence::Unknown(error),
        }
    }

    /// Fails while the server is down or starting.
    pub(crate) async fn expect_ready(&self, endpoint: &Endpoint) -> Result<()> {
        Readiness::of(self.transport, endpoint).await.or_error()
    }
}

/// The endpoint works, and does not show what may well exist.
pub(super) fn hidden(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::NotFound, why)
}
