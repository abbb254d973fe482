//! Runs an operation from start to end: finds its workspace and route, and explains its failure.

use super::{
    call::Call,
    explain::{Explanation, explain},
    outage,
    outcome::{Absence, Written},
    router::Router,
    target::{Options, Subject, Target},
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
    type Output: Conclusion;

    fn run(&mut self, call: &mut Call<'_>) -> impl Future<Output = Result<Self::Output>> + Send;
}

/// What an operation returns.
pub(super) trait Conclusion: Send {
    /// For when the object's workspace is gone or out of sight.
    fn absent(absence: Absence, route: Route, key: Key) -> Self;
}

impl Conclusion for Written {
    fn absent(absence: Absence, route: Route, key: Key) -> Self {
        Self::without_object(absence.into(), route, key)
    }
}

impl<T: Send> Conclusion for Result<T, Absence> {
    fn absent(absence: Absence, _: Route, _: Key) -> Self {
        Err(absence)
    }
}

impl Target {
    pub(super) fn perform<'a, O: Operation + 'a>(
        self,
        mut operation: O,
    ) -> BoxFuture<'a, Result<O::Output>> {
        Box::pin(async move {
            let subject = self.subject.map_err(|error| error.context(O::VERB))?;
            let span = tracing::info_span!(
                "request",
                verb = O::VERB,
                cluster = %subject.origin().cluster,
                resource = %subject.origin().resource.group_resource(),
                version = field::Empty,
                namespace = subject.namespace(),
                name = subject.name(),
            );
            let attempts = Attempts {
                router: self.router,
                subject,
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
    subject: Subject,
    options: Options,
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
                    pause.end(&self.subject.origin().endpoint);
                    return Ok(output);
                }
                Err(error) => error,
            };
            // To whoever names a path that the server does not know, "gone" would hide a misspelling.
            let is_unknown_path = error.kind() == ErrorKind::NotFound
                && self.subject.origin().cluster.is_path()
                && self.subject.observed().is_none();
            let Explanation { mut error, absence } =
                Box::pin(explain(&self.router, self.subject.origin(), error)).await;
            if let Some(absence) = absence.filter(|_| !self.options.may_create && !is_unknown_path)
            {
                let route = self
                    .route
                    .map_or_else(|| self.subject.assumed_route(), Ok)?;
                return Ok(O::Output::absent(absence, route, self.subject.key()));
            }
            let (transport, endpoint) = (&self.router.transport, &self.subject.origin().endpoint);
            if Box::pin(pause.outlasts(&error, transport, endpoint)).await {
                let group = &self.subject.origin().group_key;
                self.router.discovery.invalidate_failure(group);
                continue;
            }
            if self.lost_reply {
                error = error.after_lost_reply();
            }
            let (verb, key) = (O::VERB, self.subject.key());
            return Err(match &self.route {
                Some(route) => error.context(format_args!("{verb} {key} at {}", route.version())),
                None => error.context(format_args!("{verb} {key}")),
            });
        }
    }

    async fn attempt<O: Operation>(&mut self, operation: &mut O) -> Result<O::Output> {
        if let Subject::Named { origin, .. } = &mut self.subject {
            let (router, view) = (&self.router, origin.view());
            if let Some(host) = router.host(&view, self.options.is_opened).await? {
                *origin = Arc::new(origin.moved_to(host));
            } else if self.options.may_create {
                router.expect_hosted(&view).await?;
            }
        }
        let route = self.subject.route(&self.router, &self.options).await?;
        let mut call = Call::new(&self.router, &self.subject, &self.options, route);
        call.lost_reply = self.lost_reply;
        let output = operation.run(&mut call).await;
        (self.route, self.lost_reply) = (Some(call.route), call.lost_reply);
        output
    }
}
