//! One operation on one route: sends its requests and works out what a refusal means.

use super::{
    outcome::{Absence, Outcome, Written},
    router::Router,
    target::{Options, Subject, Target},
};
use crate::{
    backoff::{self, Backoff},
    binding::Binding,
    decode::Decoder,
    discovery::Ticket,
    error::{Error, ErrorKind, Result},
    list::{self, Encoding, METADATA_JSON, Query},
    object::{Full, Object},
    route::Route,
    telemetry::count,
    transport::Request,
};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::Method;
use std::{sync::Arc, time::Duration};
use tokio::time::Instant;
use tracing::{Instrument, Span, field};

pub(super) trait Operation: Send {
    const VERB: &'static str;
    type Output;

    fn run(self, call: &mut Call) -> impl Future<Output = Result<Self::Output>> + Send;
}

/// The answer to one request.
pub(super) enum Reply {
    Accepted(http::Response<Bytes>),
    Absent(Absence),
    /// The route was stale and is new now. Build the request again.
    Rerouted,
    /// A 409 or 422 from the very object that was observed.
    Refused {
        live: Object,
        error: Error,
    },
}

pub(super) struct Call {
    router: Arc<Router>,
    pub(super) subject: Subject,
    pub(super) options: Options,
    pub(super) route: Route,
    rerouted: bool,
    conflicts: Backoff,
    deadline: Instant,
}

impl Target {
    pub(super) fn perform<'a, O: Operation + 'a>(
        self,
        operation: O,
    ) -> BoxFuture<'a, Result<O::Output>> {
        Box::pin(async move {
            let Self {
                router,
                subject,
                options,
            } = self;
            let subject = subject.map_err(|error| error.context(O::VERB))?;
            let span = tracing::info_span!(
                "request",
                verb = O::VERB,
                cluster = %subject.origin().cluster,
                resource = %subject.origin().resource.group_resource(),
                version = field::Empty,
                namespace = subject.namespace(),
                name = subject.name(),
            );
            let run = async {
                let route = subject.route(&router, &options.versions).await;
                let route = route.map_err(|error| {
                    error.context(format_args!("{} {}", O::VERB, subject.key()))
                })?;
                let mut call = Call::new(router, subject, options, route);
                operation.run(&mut call).await.map_err(|error| {
                    error.context(format_args!(
                        "{} {} at {}",
                        O::VERB,
                        call.subject.key(),
                        call.route.version()
                    ))
                })
            };
            run.instrument(span).await
        })
    }
}

impl Call {
    fn new(router: Arc<Router>, subject: Subject, options: Options, route: Route) -> Self {
        record(&route);
        let deadline = backoff::after(router.transport.timeout);
        let conflicts = Backoff::new(Duration::from_millis(4), Duration::from_millis(500));
        Self {
            router,
            subject,
            options,
            route,
            rerouted: false,
            conflicts,
            deadline,
        }
    }

    pub(super) fn collection(&self) -> Result<Request> {
        let origin = self.subject.origin();
        Request::collection(
            &origin.view(),
            &origin.resource,
            self.route.version(),
            self.subject.namespace(),
        )
    }

    /// A GET of the object or its subresource.
    pub(super) fn request(&self) -> Result<Request> {
        self.collection()?
            .named(self.subject.name(), self.options.subresource.as_deref())
    }

    /// Adds the parameters of a POST, PUT or PATCH.
    pub(super) fn with_write_params(&self, request: Request) -> Request {
        let Options {
            dry_run,
            field_manager,
            validation,
            ..
        } = &self.options;
        request
            .param("dryRun", if *dry_run { "All" } else { "" })
            .param(
                "fieldManager",
                field_manager.as_ref().unwrap_or(&self.router.field_manager),
            )
            .param(
                "fieldValidation",
                validation
                    .as_ref()
                    .map_or("Strict", |validation| validation.as_str()),
            )
    }

    pub(super) async fn send(&mut self, request: Request) -> Result<Reply> {
        let ticket = self.router.discovery.now();
        let error = match self.transport(&request).await {
            Ok(reply) => return Ok(Reply::Accepted(reply)),
            Err(error) if error.kind() == ErrorKind::Uncertain => return Err(error),
            Err(error) => error,
        };
        let observed = self.subject.observed().is_some();
        match error.status_code() {
            // A virtual workspace answers a PATCH at an unserved version as if the object were missing.
            Some(404)
                if self.options.subresource.is_some()
                    || self.is_forwarded(&request, Method::PATCH) =>
            {
                self.check_object(error, ticket).await
            }
            Some(404) if self.names_object(&error) => Ok(Reply::Absent(self.absence().await)),
            Some(404) if observed && names_other(&error, "namespaces") => {
                self.check_object(error, ticket).await
            }
            Some(404) => self.reroute(error, ticket).await,
            Some(409 | 422) if observed => self.check_object(error, ticket).await,
            Some(409) if self.is_forwarded(&request, Method::PATCH) => {
                self.check_object(error, ticket).await
            }
            // It answers 403 to the delete of a claimed object that it does not show.
            Some(403) if self.is_forwarded(&request, Method::DELETE) => {
                match self.check_object(error.clone(), ticket).await {
                    Ok(Reply::Absent(absence)) => Ok(Reply::Absent(absence)),
                    _ => Err(error),
                }
            }
            _ => Err(error),
        }
    }

    /// Whether this is a `method` request to an export's virtual workspace, which makes a GET and
    /// a write of its own out of it.
    fn is_forwarded(&self, request: &Request, method: Method) -> bool {
        request.method == method && self.subject.origin().endpoint.export().is_some()
    }

    /// Decodes the metadata of a reply.
    pub(super) fn decode(&self, json: &[u8]) -> Result<Object> {
        let origin = self.subject.origin();
        let resource = origin.resource.clone().with_version(self.route.version())?;
        Decoder::new(
            origin.view(),
            resource,
            self.router.transport.limits,
            Arc::default(),
        )
        .object(json)
    }

    pub(super) fn is_namesake(&self, live: &Object) -> bool {
        self.subject
            .observed()
            .is_some_and(|seen| !seen.uid().is_empty() && seen.uid() != live.uid())
    }

    /// Waits before another try after a conflict, or gives up with `error` at the deadline.
    pub(super) async fn pause(&mut self, error: Error) -> Result<()> {
        if Instant::now() >= self.deadline {
            return Err(error.hint("other writers kept changing the object"));
        }
        tokio::time::sleep(self.conflicts.next_delay()).await;
        Ok(())
    }

    pub(super) fn ended(&self, outcome: impl Into<Outcome>) -> Written {
        self.written(outcome.into(), None)
    }

    pub(super) fn written(&self, outcome: Outcome, reply: Option<(Object, Bytes)>) -> Written {
        tracing::debug!(%outcome, "done");
        let (object, json) = reply.unzip();
        Written {
            outcome,
            route: self.route.clone(),
            object: object.filter(|_| self.options.gives_whole_metadata()),
            json,
        }
    }

    /// The result of an accepted write to an object that was at the resourceVersion `before`.
    pub(super) fn accepted(
        &self,
        reply: http::Response<Bytes>,
        before: Option<&str>,
    ) -> Result<Written> {
        let object = self.decode(reply.body())?;
        let outcome = if reply.status() == http::StatusCode::CREATED {
            Outcome::Created
        } else if before == Some(object.resource_version()) {
            Outcome::Unchanged
        } else {
            Outcome::Updated
        };
        Ok(self.written(outcome, Some((object, reply.into_body()))))
    }

    async fn transport(&self, request: &Request) -> Result<http::Response<Bytes>> {
        self.router
            .transport
            .call(request, self.router.transport.limits.object_bytes)
            .await
    }

    /// Whether `error` is the server's word that this very object is missing. A 403 names it too.
    fn names_object(&self, error: &Error) -> bool {
        let resource = self.route.resource();
        error.refusal().is_some_and(|reply| {
            // A shard may answer with the `plural:identity` that it was asked for.
            let plural = reply.plural.split(':').next().unwrap_or_default();
            reply.code == 404
                && !reply.name.is_empty()
                && reply.name == self.subject.name()
                && reply.group == resource.group()
                && (plural == resource.plural() || Some(plural) == self.route.kind())
        })
    }

    /// Reads the object itself, to tell what `error` meant.
    async fn check_object(&mut self, error: Error, ticket: Ticket) -> Result<Reply> {
        let request = self
            .collection()?
            .named(self.subject.name(), None)?
            .accept(METADATA_JSON);
        let live = match self.transport(&request).await {
            Ok(reply) => self.decode(reply.body())?,
            Err(missing) if self.names_object(&missing) => {
                return Ok(Reply::Absent(self.absence().await));
            }
            Err(stale) if stale.status_code() == Some(404) => {
                return self.reroute(stale, ticket).await;
            }
            Err(unread) => {
                // The refusal may only mean a namesake, which another try can still find out.
                let kind = if unread.is_retryable() {
                    unread.kind()
                } else {
                    error.kind()
                };
                return Err(error.with_kind(kind).hint(format_args!(
                    "reading the object to learn more failed too: {unread}"
                )));
            }
        };
        if self.is_namesake(&live) {
            return Ok(Reply::Absent(Absence::Replaced));
        }
        match (error.status_code(), &self.options.subresource) {
            (Some(404), Some(subresource)) => {
                let message = format!(
                    "the object exists, but has no subresource {subresource:?} at this version"
                );
                Err(Error::new(ErrorKind::NotServed, message).with_source(error))
            }
            _ => Ok(Reply::Refused { live, error }),
        }
    }

    async fn reroute(&mut self, error: Error, ticket: Ticket) -> Result<Reply> {
        if names_other(&error, "workspaces") || names_other(&error, "namespaces") {
            return Err(error);
        }
        if std::mem::replace(&mut self.rerouted, true) {
            let error = error.with_kind(ErrorKind::NotServed);
            return Err(error.hint(
                "the route is still wrong after a new discovery, so the object's fate is unknown",
            ));
        }
        self.router
            .discovery
            .invalidate_before(&self.subject.origin().group_key, ticket);
        self.route = self
            .subject
            .route(&self.router, &self.options.versions)
            .await?;
        record(&self.route);
        Ok(Reply::Rerouted)
    }

    /// A virtual workspace hides claimed objects behind the same 404 as missing ones. Only for a
    /// resource that the export itself provides does it mean gone.
    async fn absence(&self) -> Absence {
        let origin = self.subject.origin();
        let Some(export) = origin.endpoint.export() else {
            return Absence::Gone;
        };
        let bindings = async {
            let query = Query::all(&origin.view(), Binding::resource()?, Encoding::Full);
            list::list_all::<Full<Binding>>(&self.router.transport, &query).await
        };
        let provides =
            |binding: &Full<Binding>| binding.is_to(export) && binding.binds(&origin.resource);
        if bindings.await.is_ok_and(|all| all.iter().any(provides)) {
            return Absence::Gone;
        }
        Absence::NotVisible
    }
}

/// Whether a 404 is about a missing one of `plural`.
fn names_other(error: &Error, plural: &str) -> bool {
    error
        .refusal()
        .is_some_and(|reply| reply.plural == plural && !reply.name.is_empty())
}

fn record(route: &Route) {
    Span::current().record("version", route.version());
    count!("kcp_kube_routes_total", "reason" => route.reason().as_str());
}
