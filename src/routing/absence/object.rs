//! Whether an object that a server did not find is gone.

use super::{
    presence::Gone,
    prover::{Prover, Verdict, hidden},
};
use crate::model::{Binding, EndpointKind, ErrorKind, Full, Object, ObjectSource};

impl Prover<'_> {
    pub(super) async fn missing_object(&self, source: &ObjectSource) -> Verdict {
        let (endpoint, resource) = (&source.endpoint, &source.resource);
        if let Some(export) = endpoint.export() {
            // A claimed object outside the claim's selector gets the same 404 as a missing one.
            let provides = |it: &Full<Binding>| it.is_to(export) && it.binds(resource);
            return match self.bindings(&source.scope()).await {
                Ok(bindings) if bindings.iter().any(provides) => Ok(Some(Gone::Object)),
                Err(error) if error.kind() != ErrorKind::Forbidden => Err(error),
                _ => Err(hidden(
                    "the virtual workspace does not show it, though it may still exist",
                )),
            };
        }
        match endpoint.kind() {
            EndpointKind::Server if source.cluster.is_implicit() => Ok(Some(Gone::Object)),
            EndpointKind::Server => {
                let gone = self.host_of_denied(&source.scope()).await?;
                Ok(gone.or(Some(Gone::Object)))
            }
            _ if endpoint.proxies(resource) => Ok(Some(Gone::Object)),
            _ => Err(hidden(format!(
                "{endpoint} does not show it, though it may still exist"
            ))),
        }
    }

    /// The lists have spoken, so it is enough that a ready server does not contradict them.
    pub(super) async fn unlisted_binding(&self, binding: &Object) -> Verdict {
        self.expect_ready(binding.endpoint()).await?;
        let scope = binding.source().scope();
        match self
            .get(&scope, &Binding::resource()?, binding.name())
            .await
        {
            Ok(Some(_)) => Ok(None),
            Ok(None) => Ok(Some(Gone::Object)),
            // A virtual workspace's answer for a cluster without a binding, and a shard's for a
            // path that it no longer knows.
            Err(error) if matches!(error.kind(), ErrorKind::Forbidden | ErrorKind::NotFound) => {
                Ok(Some(Gone::Object))
            }
            Err(error) => Err(error),
        }
    }
}
