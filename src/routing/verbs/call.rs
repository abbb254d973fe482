//! One operation on one route: sends its requests and works out what a refusal means.

use super::{
    builder::{ObjectRef, RequestOptions},
    outcome::{Absence, Outcome, Written},
    router::Router,
};
use crate::{
    model::{Error, ErrorKind, Object, Result, parse},
    routing::{
        absence::{self, Presence, names},
        discovery::Generation,
        route::Route,
    },
    wire::{
        backoff::{self, Backoff},
        decode::Decoder,
        list::METADATA_JSON,
        telemetry::count,
        transport::{Repeat, Request},
    },
};
use bytes::Bytes;
use http::Method;
use serde_json::Value;
use std::{sync::Arc, time::Duration};
use tokio::time::Instant;
use tracing::Span;

/// Why a request was not accepted. An operation passes on with `?` what it cannot mend itself.
pub(super) enum Stop {
    Failed(Error),
    Absent(Absence),
    /// The route was stale and is new now, so the operation runs again.
    Rerouted,
    /// A 409 or 422 from the very object that was observed.
    Refused {
        live: Object,
        error: Error,
    },
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(super) struct RoutedCall<'a> {
    pub(super) router: &'a Router,
    pub(super) object_ref: &'a ObjectRef,
    pub(super) options: &'a RequestOptions,
    pub(super) route: Route,
    /// Whether an earlier request may have taken effect, though it failed.
    pub(super) lost_reply: bool,
    rerouted: bool,
    conflicts: Backoff,
    deadline: Instant,
}

impl<'a> RoutedCall<'a> {
    pub(super) fn new(
        router: &'a Router,
        object_ref: &'a ObjectRef,
        options: &'a RequestOptions,
        route: Route,
    ) -> Self {
        record(&route);
        let deadline = backoff::after(router.transport.timeout);
        let conflicts = Backoff::new(Duration::from_millis(4), Duration::from_millis(500));
        Self {
            router,
            object_ref,
            options,
            route,
            lost_reply: false,
            rerouted: false,
            conflicts,
            deadline,
        }
    }

    fn collection(&self) -> Result<Request> {
        let source = self.object_ref.source();
        Request::collection(
            &source.scope(),
            &source.resource,
            self.route.version(),
            self.object_ref.namespace(),
        )
    }

    /// A GET of the object or its subresource.
    pub(super) fn request(&self) -> Result<Request> {
        self.collection()?
            .named(self.object_ref.name(), self.options.subresource.as_deref())
    }

    /// A POST to the collection, or a PUT or PATCH of the object or its subresource.
    pub(super) fn write(
        &self,
        method: Method,
        content_type: &'static str,
        body: &Value,
        repeat: Repeat,
    ) -> Result<Request> {
        let options = self.options;
        let manager = options.field_manager.as_ref();
        let validation = options.validation.as_ref();
        let request = match method {
            Method::POST => self.collection()?,
            _ => self.request()?,
        };
        Ok(request
            .write(method, content_type, body, repeat)
            .param("dryRun", if options.dry_run { "All" } else { "" })
            .param(
                "fieldManager",
                manager.unwrap_or(&self.router.field_manager),
            )
            .param(
                "fieldValidation",
                validation.map_or("Strict", |it| it.as_str()),
            ))
    }

    pub(super) async fn send(&mut self, request: Request) -> Result<http::Response<Bytes>, Stop> {
        let generation = self.router.discovery.now();
        match self.transport(&request).await {
            Err(error) if error.kind() != ErrorKind::Uncertain => {
                Err(self.interpret(&request, error, generation).await?)
            }
            reply => Ok(reply?),
        }
    }

    async fn interpret(
        &mut self,
        request: &Request,
        error: Error,
        generation: Generation,
    ) -> Result<Stop> {
        self.lost_reply |= error.may_have_taken_effect();
        let observed = self.object_ref.observed().is_some();
        match error.status_code() {
            // A virtual workspace answers a PATCH at an unserved version as if the object were missing.
            Some(404)
                if self.options.subresource.is_some()
                    || self.is_forwarded(request, Method::PATCH) =>
            {
                self.check_object(error, generation).await
            }
            Some(404) if self.names_object(&error) => self.absence().await,
            Some(404) if observed && names(&error, "namespaces") => {
                self.check_object(error, generation).await
            }
            Some(404) => self.reroute(error, generation).await,
            Some(409 | 422) if observed => self.check_object(error, generation).await,
            Some(409) if self.is_forwarded(request, Method::PATCH) => {
                self.check_object(error, generation).await
            }
            // It answers 403 to the delete of a claimed object that it does not show.
            Some(403) if self.is_forwarded(request, Method::DELETE) => {
                match self.check_object(error.clone(), generation).await {
                    Ok(Stop::Absent(absence)) => Ok(Stop::Absent(absence)),
                    _ => Err(error),
                }
            }
            _ => Err(error),
        }
    }

    /// Whether this is a `method` request to an export's virtual workspace, which makes a GET and
    /// a write of its own out of it.
    fn is_forwarded(&self, request: &Request, method: Method) -> bool {
        request.method == method && self.object_ref.source().endpoint.export().is_some()
    }

    /// Decodes the metadata of a reply.
    pub(super) fn decode(&self, json: &[u8]) -> Result<Object> {
        let source = self.object_ref.source();
        let resource = source.resource.clone().with_version(self.route.version())?;
        Decoder::new(
            source.scope(),
            resource,
            self.router.transport.limits,
            Arc::default(),
        )
        .object(json)
        .map(|object| {
            if !self.options.is_named_by_user || !source.cluster.is_path() {
                return object;
            }
            let object = object.by_cluster_name();
            let paths = &self.router.transport.paths;
            paths.record(object.cluster(), source.cluster.as_str());
            object
        })
    }

    /// As [`decode`](Self::decode), and stops at a namesake of the object that was observed.
    pub(super) fn observed(&self, json: &[u8]) -> Result<Object, Stop> {
        let live = Some(self.decode(json)?).filter(|live| !self.is_namesake(live));
        live.ok_or(Stop::Absent(Absence::Replaced))
    }

    fn is_namesake(&self, live: &Object) -> bool {
        self.object_ref
            .observed()
            .is_some_and(|seen| !seen.uid().is_empty() && seen.uid() != live.uid())
    }

    /// Whether the caller asked for `if_unchanged`, and `live` is not as it was observed.
    pub(super) fn is_changed(&self, live: &Object) -> bool {
        let seen = self.object_ref.observed().map(Object::resource_version);
        self.options.if_unchanged && seen != Some(live.resource_version())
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
        Written::without_object(outcome.into(), self.route.clone(), self.object_ref.key())
    }

    pub(super) fn written(&self, outcome: Outcome, object: Object, json: Bytes) -> Written {
        tracing::debug!(%outcome, "done");
        Written {
            outcome,
            route: self.route.clone(),
            object: self.options.gives_whole_metadata().then_some(object),
            json: Some(json),
            key: None,
        }
    }

    /// The result of an accepted write to an object that was at the resourceVersion `before`.
    pub(super) fn accepted(
        &self,
        reply: http::Response<Bytes>,
        before: Option<&str>,
    ) -> Result<Written, Stop> {
        let object = self.decode(reply.body())?;
        let outcome = if reply.status() == http::StatusCode::CREATED {
            Outcome::Created
        } else if self.options.gives_whole_metadata()
            && object.is_deleting()
            && !is_held(&object, reply.body())
        {
            Outcome::Deleted
        } else if before == Some(object.resource_version()) {
            Outcome::Unchanged
        } else {
            Outcome::Updated
        };
        Ok(self.written(outcome, object, reply.into_body()))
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
        error.api_status().is_some_and(|reply| {
            // A shard may answer with the `plural:identity` that it was asked for.
            let plural = reply.plural.split(':').next().unwrap_or_default();
            reply.code == 404
                && !reply.name.is_empty()
                && reply.name == self.object_ref.name()
                && reply.group == resource.group()
                && (plural == resource.plural() || Some(plural) == self.route.kind())
        })
    }

    /// Reads the object itself, to tell what `error` meant.
    async fn check_object(&mut self, error: Error, generation: Generation) -> Result<Stop> {
        let request = self
            .collection()?
            .named(self.object_ref.name(), None)?
            .accept(METADATA_JSON);
        let live = match self.transport(&request).await {
            Ok(reply) => self.decode(reply.body())?,
            Err(missing) if self.names_object(&missing) => {
                return self.absence().await;
            }
            Err(stale) if stale.status_code() == Some(404) => {
                return self.reroute(stale, generation).await;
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
            return Ok(Stop::Absent(Absence::Replaced));
        }
        match (error.status_code(), &self.options.subresource) {
            (Some(404), Some(subresource)) => {
                let message = format!(
                    "the object exists, but has no subresource {subresource:?} at this version"
                );
                Err(Error::new(ErrorKind::NotServed, message).with_source(error))
            }
            _ => Ok(Stop::Refused { live, error }),
        }
    }

    async fn reroute(&mut self, error: Error, generation: Generation) -> Result<Stop> {
        if names(&error, "workspaces") || names(&error, "namespaces") {
            return Err(error);
        }
        let source = self.object_ref.source();
        if source.endpoint.proxies(&source.resource) {
            return Err(error.with_kind(ErrorKind::NotServed).hint(
                "this URL has no discovery for a workspace's content, so name the resource's version",
            ));
        }
        if std::mem::replace(&mut self.rerouted, true) {
            let error = error.with_kind(ErrorKind::NotServed);
            return Err(error.hint(
                "the route is still wrong after a new discovery, so the object's fate is unknown",
            ));
        }
        self.router
            .discovery
            .invalidate_before(&self.object_ref.source().group_key, generation);
        self.route = self.object_ref.route(self.router, self.options).await?;
        record(&self.route);
        Ok(Stop::Rerouted)
    }

    /// What a 404 that names the object means.
    async fn absence(&self) -> Result<Stop> {
        let missing = absence::Subject::MissingObject(self.object_ref.source());
        match self.router.prover().presence(missing).await {
            Presence::Gone(gone) => Ok(Stop::Absent(Absence::Gone(gone))),
            Presence::Unknown(why) if why.kind() == ErrorKind::NotFound => {
                Ok(Stop::Absent(Absence::NotVisible(why)))
            }
            Presence::Unknown(why) => {
                Err(why.context("the object was not found, but that is unconfirmed"))
            }
            Presence::There(()) => Ok(Stop::Rerouted),
        }
    }
}

/// Whether anything keeps an object that is being deleted. The write that takes the last such
/// thing away deletes it, and is answered with the object as it was sent.
fn is_held(object: &Object, json: &[u8]) -> bool {
    let resource = object.resource();
    let has_spec_finalizers = || {
        let namespace = parse::<Value>(json).unwrap_or_default();
        namespace["spec"]["finalizers"][0].is_string()
    };
    object.finalizers().next().is_some()
        || object.deletion_grace_period_seconds().unwrap_or(0) != 0
        || ((resource.group(), resource.plural()) == ("", "namespaces") && has_spec_finalizers())
}

fn record(route: &Route) {
    Span::current().record("version", route.version());
    count!("kcp_kube_routes_total", "reason" => route.reason().as_str());
}
