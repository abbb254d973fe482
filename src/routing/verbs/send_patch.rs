use super::{
    builder::{RequestBuilder, setters},
    call::{RoutedCall, Stop},
    outcome::{Outcome, Written},
    patch::{Patch, PatchKind, PreparedPatch},
    perform::Operation,
};
use crate::{
    model::{Error, ErrorKind, Result},
    wire::transport::Repeat,
};
use futures_util::future::BoxFuture;

/// A [`Patch`] on its way to one object. Await it for a [`Written`].
///
/// For an observed object it never touches a namesake, and an apply never brings a deleted
/// object back. A `metadata.resourceVersion` in the body acts as `if_unchanged`.
#[must_use = "a request does nothing until it is awaited"]
pub struct PatchRequest {
    builder: RequestBuilder,
    patch: Patch,
    force: bool,
}

struct Patching {
    patch: PreparedPatch,
    force: bool,
}

impl PatchRequest {
    pub(crate) fn new(builder: RequestBuilder, patch: Patch) -> Self {
        Self {
            builder,
            patch,
            force: false,
        }
    }

    setters!(
        dry_run,
        if_unchanged,
        subresource,
        status,
        field_manager,
        validation
    );

    /// Lets an apply take over fields that other field managers own.
    pub fn force(mut self) -> Self {
        self.force = true;
        self
    }
}

impl IntoFuture for PatchRequest {
    type Output = Result<Written>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self {
            mut builder,
            patch,
            force,
        } = self;
        let prepared = builder
            .object_ref
            .as_ref()
            .map_err(Error::clone)
            .and_then(|object_ref| {
                if force && patch.kind != PatchKind::Apply {
                    return Err(Error::invalid("only an apply can be forced"));
                }
                patch
                    .prepare(object_ref)
                    .map_err(|error| error.context(object_ref.key()))
            });
        match prepared {
            Ok((versions, patch)) => {
                builder.options.versions = versions;
                builder.perform(Patching { patch, force })
            }
            Err(error) => Box::pin(std::future::ready(Err(error.context(Patching::VERB)))),
        }
    }
}

impl Operation for Patching {
    const VERB: &'static str = "patch";
    type Output = Written;

    async fn run(&mut self, call: &mut RoutedCall<'_>) -> Result<Written, Stop> {
        let is_guarded = call.object_ref.observed().is_some() || call.options.if_unchanged;
        let seen = is_guarded.then(|| call.object_ref.guard()).transpose()?;
        let seen_version = seen.as_ref().map(|seen| seen.resource_version());
        let required = self
            .patch
            .resource_version
            .as_deref()
            .or(seen_version.filter(|_| call.options.if_unchanged));

        // On a subresource the server ignores the body's UID, so the guard is a resourceVersion
        // that was read together with that UID.
        let needs_resource_version =
            call.options.subresource.is_some() && self.patch.kind != PatchKind::Json;
        if (needs_resource_version || call.options.if_unchanged)
            && seen.is_some()
            && required.is_some()
            && required != seen_version
        {
            let why = "the body's metadata.resourceVersion is not that of the object";
            return Err(Error::invalid(why).into());
        }
        let mut guard = required
            .or(seen_version.filter(|_| needs_resource_version))
            .map(str::to_owned);
        let repeat = match (self.patch.kind, required) {
            (_, Some(_)) => Repeat::Guarded,
            (PatchKind::Json, None) => Repeat::Never,
            (_, None) => Repeat::Safe,
        };
        loop {
            let body = self
                .patch
                .guarded(seen.as_ref().map(|seen| seen.uid()), guard.as_deref());
            let content_type = self.patch.content_type();
            let request = call.write(http::Method::PATCH, content_type, &body, repeat)?;
            let request = request.param("force", if self.force { "true" } else { "" });
            let (live, error) = match call.send(request).await {
                Err(Stop::Refused { live, error }) => (live, error),
                reply => {
                    let before = guard.as_deref().or(seen_version);
                    return call.accepted(reply?, before.filter(|_| !call.options.dry_run));
                }
            };
            if required.is_some()
                && guard
                    .as_ref()
                    .is_some_and(|it| it != live.resource_version())
            {
                return Ok(call.ended(Outcome::Changed));
            }
            // Even without a guard, a virtual workspace can lose its own race to write.
            if error.kind() != ErrorKind::Conflict || is_ownership_conflict(&error) {
                return Err(error.into());
            }
            call.pause(error).await?;
            guard = guard.map(|_| live.resource_version().to_owned());
        }
    }
}

fn is_ownership_conflict(error: &Error) -> bool {
    let mut causes = error.api_status().into_iter().flat_map(|it| &it.causes);
    causes.any(|cause| cause == "FieldManagerConflict")
}
