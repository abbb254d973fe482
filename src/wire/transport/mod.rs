//! Sends requests: connections, deadlines, retries and the meaning of error replies.

mod connection;
mod connections;
mod credentials;
mod descriptors;
mod diagnosis;
mod dial;
mod http2;
mod kube_error;
mod paths;
mod proxy;
mod rate;
mod request;
mod response;
mod retry;
mod status;
mod tls;
mod warnings;

pub(crate) use connections::Connections;
pub(crate) use http2::Gathering;
pub(crate) use paths::WorkspacePaths;
pub(crate) use proxy::proxy_from_environment;
pub(crate) use rate::RateLimit;
pub(crate) use request::{JSON, Repeat, Request};
pub(crate) use response::Response;
pub(crate) use status::from_watch_event;
pub(crate) use warnings::Warnings;

use crate::{
    model::{
        BoxError, ClusterName, ClusterScope, Endpoint, Error, ErrorKind, Limits, Result, parse,
        redact,
    },
    wire::{
        backoff,
        telemetry::{count, observe},
    },
};
use bytes::Bytes;
use connection::Sender;
use http::Method;
use retry::RequestRetries;
use serde::de::DeserializeOwned;
use std::{sync::Arc, time::Duration};
use tokio::time::{Instant, timeout_at};

pub(crate) struct Transport {
    pub(crate) connections: Connections,
    pub(crate) rate_limit: Option<RateLimit>,
    pub(crate) limits: Limits,
    pub(crate) paths: WorkspacePaths,
    pub(crate) warnings: Warnings,
    /// For one request with its retries, and for each pause within a list.
    pub(crate) timeout: Duration,
}

/// One failed attempt.
struct FailedAttempt {
    error: Error,
    /// Whether the server may have carried out the request all the same.
    maybe_done: bool,
}

impl Transport {
    /// Sends `request`, again where that is safe, and reads at most `max_bytes` of its reply.
    pub(crate) async fn call(
        &self,
        request: &Request,
        max_bytes: usize,
    ) -> Result<http::Response<Bytes>> {
        match self.call_with_retries(request, max_bytes).await {
            Ok(reply) => Ok(reply),
            Err(error) => Err(self.explain(request, error).await),
        }
    }

    /// As [`call`](Self::call), for a reply in JSON.
    pub(crate) async fn json<T: DeserializeOwned>(
        &self,
        request: &Request,
        max_bytes: usize,
    ) -> Result<T> {
        parse(self.call(request, max_bytes).await?.body())
    }

    async fn call_with_retries(
        &self,
        request: &Request,
        max_bytes: usize,
    ) -> Result<http::Response<Bytes>> {
        self.admit_request(request).await;
        let mut retry = self.retries();
        let mut lost_reply = false;
        loop {
            let attempt = async {
                let mut response = self.attempt(request).await?;
                let body = response
                    .collect(max_bytes)
                    .await
                    .map_err(|error| FailedAttempt {
                        error,
                        maybe_done: true,
                    })?;
                Ok(http::Response::from_parts(response.head, body))
            };
            let failure = match timeout_at(retry.deadline(), attempt).await {
                Ok(Ok(reply)) => return Ok(reply),
                Ok(Err(failure)) => failure,
                Err(_) => FailedAttempt {
                    error: self.timed_out(),
                    maybe_done: true,
                },
            };
            lost_reply |= failure.maybe_done && request.method != Method::GET;
            let may_repeat = !lost_reply || request.repeat != Repeat::Never;
            if !(may_repeat && retry.wait_if_retryable(&failure.error).await) {
                return Err(if lost_reply {
                    after_lost_reply(request, failure.error)
                } else {
                    failure.error
                });
            }
            self.admit_request(request).await;
        }
    }

    /// Sends `request` once and returns when a successful reply begins.
    pub(crate) async fn open(&self, request: &Request) -> Result<Response> {
        self.admit_request(request).await;
        let attempt = async { self.attempt(request).await.map_err(|failure| failure.error) };
        match self.within_timeout(attempt).await {
            Ok(response) => Ok(response),
            Err(error) => Err(self.explain(request, error).await),
        }
    }

    async fn explain(&self, request: &Request, error: Error) -> Error {
        // Boxed, so that it adds nothing to the size of every request's future.
        let error = Box::pin(self.explain_denial(request, error)).await;
        self.paths.locate(request.cluster.as_ref(), error)
    }

    pub(crate) async fn within_timeout<T>(
        &self,
        step: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        timeout_at(backoff::after(self.timeout), step)
            .await
            .unwrap_or_else(|_| Err(self.timed_out()))
    }

    pub(crate) fn retries(&self) -> RequestRetries {
        RequestRetries::within(self.timeout)
    }

    /// A plain kube-rs client for one cluster, on our connections and rate limit.
    pub(crate) fn kube_client(self: &Arc<Self>, scope: &ClusterScope) -> Result<kube::Client> {
        let (transport, base, scope) = (self.clone(), request::scope_path(scope)?, scope.clone());
        let service = tower::service_fn(move |mut request: http::Request<kube::client::Body>| {
            let (transport, ClusterScope { endpoint, cluster }) =
                (transport.clone(), scope.clone());
            let tail = request
                .uri()
                .path_and_query()
                .map_or("/", |tail| tail.as_str());
            let uri = format!("{base}{tail}").parse::<http::Uri>();
            async move {
                *request.uri_mut() = uri?;
                transport.admit(&endpoint, cluster.as_ref()).await;
                let sender = transport.connections.sender(&endpoint).await?;
                let is_about_secrets = request.uri().path().contains("/secrets");
                // kube's own error may quote credentials.
                let response = sender.send(request).await.map_err(Error::from)?;
                sender.renew_after(response.status());
                transport.warnings.log(response.headers(), |warning| {
                    let warning = if is_about_secrets {
                        redact::secret_warning(warning)
                    } else {
                        warning
                    };
                    redact::Redactor::cautious()
                        .credential(sender.secret())
                        .warning(warning)
                });
                Ok::<_, BoxError>(response)
            }
        });
        Ok(kube::Client::new(service, "default"))
    }

    async fn admit_request(&self, request: &Request) {
        if request.is_throttled {
            self.admit(&request.endpoint, request.cluster.as_ref())
                .await;
        }
    }

    async fn admit(&self, endpoint: &Endpoint, cluster: Option<&ClusterName>) {
        if let Some(limit) = &self.rate_limit {
            limit.admit(endpoint, cluster).await;
        }
    }

    /// Returns the start of the reply, and what it was sent with.
    async fn exchange(&self, request: &Request) -> Result<(Response, Sender), FailedAttempt> {
        let unsent = |error| FailedAttempt {
            error,
            maybe_done: false,
        };
        let sender = self.connections.sender(&request.endpoint).await;
        let sender = sender.map_err(unsent)?;
        let started = Instant::now();
        let sent = sender.send(request.to_http().map_err(unsent)?).await;
        let code = sent.as_ref().ok().map(http::Response::status);
        count!("kcp_kube_requests_total", "method" => request.method.to_string(), "code" => code.as_ref().map_or("error", http::StatusCode::as_str).to_owned());
        observe!("kcp_kube_request_duration_seconds", started.elapsed(), "method" => request.method.to_string());

        let response = sent.map_err(|error| {
            let maybe_done = !kube_error::never_left(&error);
            let mut error = Error::from(error).context(&request.endpoint);
            if maybe_done {
                error = diagnosis::explain_wildcard(request, error);
            }
            FailedAttempt { error, maybe_done }
        })?;
        self.warnings.log(response.headers(), |warning| {
            status::warning_text(request, sender.secret(), warning)
        });
        Ok((Response::new(response), sender))
    }

    async fn attempt(&self, request: &Request) -> Result<Response, FailedAttempt> {
        let (mut response, mut sender) = self.exchange(request).await?;
        if sender.renew_after(response.head.status) {
            (response, sender) = self.exchange(request).await?;
        }
        if response.head.status.is_success() {
            return Ok(response);
        }
        // The status alone says enough if the body is cut or huge.
        let body = response
            .collect(self.limits.object_bytes)
            .await
            .unwrap_or_default();
        let error = status::from_reply(request, sender.secret(), &response.head, &body);
        let error = diagnosis::explain_wildcard(request, error);
        let turned_away = error.status_code() == Some(503) && error.retry_after().is_some();
        Err(FailedAttempt {
            maybe_done: response.head.status.is_server_error() && !turned_away,
            error,
        })
    }

    fn timed_out(&self) -> Error {
        Error::new(
            ErrorKind::Timeout,
            format!("the server did not answer within {:?}", self.timeout),
        )
    }
}

fn after_lost_reply(request: &Request, error: Error) -> Error {
    let error = error.after_lost_reply();
    if request.repeat == Repeat::Safe {
        return error;
    }
    error
        .with_kind(ErrorKind::Uncertain)
        .hint("read the object before repeating it")
}
