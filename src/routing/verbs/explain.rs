//! Finds out whether a refusal is really about a workspace that is gone or elsewhere, or about a
//! server that is starting.

use super::{
    outcome::Absence,
    router::{Router, deleted},
};
use crate::{
    model::{
        Error,
        ErrorKind::{Forbidden, NotFound, NotServed, Unavailable, VersionNotServed},
        ObjectSource,
    },
    routing::absence::{self, Presence, Subject},
    wire::readiness::Readiness,
};

pub(super) struct Diagnosis {
    /// For a caller that needs the workspace.
    pub(super) error: Error,
    /// For one that only wants an object in it, if the workspace is why there is none.
    pub(super) absence: Option<Absence>,
}

pub(super) async fn explain(router: &Router, source: &ObjectSource, error: Error) -> Diagnosis {
    let stands = |error| Diagnosis {
        error,
        absence: None,
    };
    let may_mislead = match error.kind() {
        // The transport has found the cause of that one.
        Forbidden => !error.api_status().is_some_and(|reply| reply.lacks_binding),
        NotServed | VersionNotServed => true,
        NotFound => !absence::names(&error, "namespaces"),
        _ => false,
    };
    if !may_mislead {
        return stands(error);
    }
    if let Readiness::Starting(why) = Readiness::of(&router.transport, &source.endpoint).await {
        router.discovery.invalidate(&source.group_key);
        return stands(Error::new(Unavailable, why.to_string()).with_source(error));
    }
    if source.cluster.is_implicit() {
        return stands(error);
    }
    let scope = source.scope();
    let (error, absence) = match router.prover().presence(Subject::Workspace(&scope)).await {
        Presence::Gone(gone) => (deleted(&scope).with_source(error), Absence::Gone(gone)),
        Presence::Unknown(why) if why.kind() == NotFound => {
            (why.clone().with_source(error), Absence::NotVisible(why))
        }
        Presence::Unknown(why) if why.kind() == Forbidden => {
            return stands(error.hint(
                "nothing in the workspace can be read, so it has likely been deleted, or has withdrawn this access",
            ));
        }
        Presence::There(()) | Presence::Unknown(_) => return stands(error),
    };
    Diagnosis {
        error,
        absence: Some(absence),
    }
}
