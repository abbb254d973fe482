//! Runs an operation from start to end: finds its workspace and route, and explains its failure.

use super::{
    builder::{ObjectRef, RequestBuilder, RequestOptions},
    call::{RoutedCall, Stop},
    explain::{Diagnosis, explain},
    outage,
    outcome::{Absence, Written},
    router::Router,
};
use crate::{
    model::{ErrorKind, Key, Result},
    routing::route::Route,
};
use futures_util::future::BoxFuture;
use std::sync::Arc;
use tracing::{Instrument, field};

pub(super) trait Operation: Send {
    const VERB: &'static str;
    type Output: FromAbsence;

    fn run(
        &mut self,
        call: &mut RoutedCall<'_>,
    ) -> impl Future<Output = Result<Self::Output, Stop>> + Send;
}

/// What an operation returns.
pub(super) trait FromAbsence: Send {
    /// For when the object, or its workspace, is gone or out of sight.
    fn absent(absence: Absence, route: Route, key: Key) -> Self;
}

impl FromAbsence for Written {
    fn absent(absence: Absence, route: Route, key: Key) -> Self {
        Self::without_object(absence.into(), route, key)
    }
}

impl<T: Send> FromAbsence for Result<T, Absence> {
    fn absent(absence: Absence, _: Route, _: Key) -> Self {
        Err(absence)
    }
}

impl RequestBuilder {
    pub(super) fn perform<'a, O: Operation + 'a>(
        self,
        mut operation: O,
    ) -> BoxFuture<'a, Result<O::Output>> {
        Box::pin(async move {
            let object_ref = self.object_ref.map_err(|error| error.context(O::VERB))?;
            let span = tracing::info_span!(
                "request",
                verb = O::VERB,
                cluster = %object_ref.source().cluster,
                resource = %object_ref.source().resource.group_resource(),
                version = field::Empty,
                namespace = object_ref.namespace(),
                name = object_ref.name(),
            );
            let attempts = Attempts {
                router: self.router,
                object_ref,
                options: self.options,
                route: None,
                lost_reply: false,
            };
            attempts.run(&mut operation).instrument(span).await
        })
    }
}

/// There is one, unless a bulk write outlasts an outage.
struct Attempts {
    router: Arc<Router>,
    object_ref: ObjectRef,
    options: RequestOptions,
    /// The last one used.
    route: Option<Route>,
    lost_reply: bool,
}

impl Attempts {
    async fn run<O: Operation>(mut self, operation: &mut O) -> Result<O::Output> {
        let mut pause = outage::Pause::default();
        loop {
            let error = match self.attempt(operation).await {
                Ok(output) => {
                    pause.end(&self.object_ref.source().endpoint);
                    return Ok(output);
                }
                Err(error) => error,
            };
            // To whoever names a path that the server does not know, "gone" would hide a misspelling.
            let is_unknown_path = error.kind() == ErrorKind::NotFound
                && self.object_ref.source().cluster.is_path()
                && self.object_ref.observed().is_none();
            let Diagnosis { mut error, absence } =
                Box::pin(explain(&self.router, self.object_ref.source(), error)).await;
            if let Some(absence) = absence.filter(|_| !self.options.may_create && !is_unknown_path)
            {
                let route = self
                    .route
                    .map_or_else(|| self.object_ref.assumed_route(), Ok)?;
                return Ok(O::Output::absent(absence, route, self.object_ref.key()));
            }
            let (transport, endpoint) =
                (&self.router.transport, &self.object_ref.source().endpoint);
            if Box::pin(pause.waits_out(&error, transport, endpoint)).await {
                let group = &self.object_ref.source().group_key;
                self.router.discovery.invalidate_failure(group);
                continue;
            }
            if self.lost_reply {
                error = error.after_lost_reply();
            }
            let (verb, key) = (O::VERB, self.object_ref.key());
            return Err(match &self.route {
                Some(route) => error.context(format_args!("{verb} {key} at {}", route.version())),
                None => error.context(format_args!("{verb} {key}")),
            });
        }
    }

    async fn attempt<O: Operation>(&mut self, operation: &mut O) -> Result<O::Output> {
        if let ObjectRef::Named { source, .. } = &mut self.object_ref {
            let (router, scope) = (&self.router, source.scope());
            if let Some(host) = router.host(&scope, self.options.is_named_by_user).await? {
                *source = Arc::new(source.moved_to(host));
            } else if self.options.may_create {
                router.expect_hosted(&scope).await?;
            }
        }
        let route = self.object_ref.route(&self.router, &self.options).await?;
        let mut call = RoutedCall::new(&self.router, &self.object_ref, &self.options, route);
        call.lost_reply = self.lost_reply;
        let output = loop {
            match operation.run(&mut call).await {
                Ok(output) => break Ok(output),
                Err(Stop::Rerouted) => {}
                Err(Stop::Absent(absence)) => {
                    break Ok(O::Output::absent(
                        absence,
                        call.route.clone(),
                        self.object_ref.key(),
                    ));
                }
                Err(Stop::Failed(error) | Stop::Refused { error, .. }) => break Err(error),
            }
        };
        (self.route, self.lost_reply) = (Some(call.route), call.lost_reply);
        output
    }
}
