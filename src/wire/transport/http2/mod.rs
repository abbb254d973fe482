//! The HTTP/2 connections to one server.
//!
//! hyper's pool keeps one for each server and queues requests at its limit on streams, where they
//! would wait for ever behind watches. This one opens another.

mod link;
mod socket;

pub(crate) use socket::{Gathering, Traffic};

use super::{
    dial::{Dialer, dialer},
    response::Body,
    tls::Tls,
};
use crate::model::{BoxError, Result};
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use http::{HeaderMap, Method, Uri, header::CONTENT_LENGTH};
use kube::client::ConfigExt;
use link::{Link, Stream};
use parking_lot::Mutex;
use socket::Socket;
use std::{convert::Infallible, error::Error, future::ready, sync::Arc, time::Duration};
use tokio::{io::BufReader, task::AbortHandle, time::timeout};
use tower::{Layer, Service, ServiceExt};

/// Where the configuration has none.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// rustls alone would ask the system for 4 KiB at a time.
const READ_BUFFER: usize = 64 << 10;

/// A failure after which the server is known to have done nothing.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub(super) struct NotSent(Arc<dyn Error + Send + Sync>);

impl NotSent {
    pub(super) fn new(error: impl Into<BoxError>) -> Self {
        Self(error.into().into())
    }
}

pub(super) struct Http2 {
    server: Uri,
    /// The configuration's own, and those of impersonation.
    headers: HeaderMap,
    dialer: Dialer,
    tls: Tls,
    connect_timeout: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    links: Vec<Link>,
    /// The latest attempt to connect. All requests that find no room wait for the same one.
    connecting: Option<(AbortHandle, Connecting)>,
    is_declined: bool,
}

type Connecting = Shared<BoxFuture<'static, Result<(), NotSent>>>;

/// Room for one request on a connection.
pub(super) struct Http2Stream<'a> {
    pool: &'a Http2,
    stream: Stream,
}

impl Http2 {
    /// `None` where HTTP/2 cannot be negotiated.
    pub(super) fn new(config: &kube::Config) -> Result<Option<Arc<Self>>> {
        if config.cluster_url.scheme_str() != Some("https") {
            return Ok(None);
        }
        let Some((dialer, tls)) = dialer(config).zip(Tls::new(config)?) else {
            return Ok(None);
        };
        Ok(Some(Arc::new(Self {
            server: config.cluster_url.clone(),
            headers: extra_headers(config)?,
            dialer,
            tls,
            connect_timeout: config.connect_timeout.unwrap_or(CONNECT_TIMEOUT),
            state: Mutex::default(),
        })))
    }

    /// `None` if the server has chosen HTTP/1.1.
    pub(super) async fn stream(self: &Arc<Self>) -> Result<Option<Http2Stream<'_>>, NotSent> {
        loop {
            let connecting = {
                let mut state = self.state.lock();
                state.links.retain_mut(Link::is_usable);
                if let Some(stream) = state.links.iter().find_map(Link::stream) {
                    return Ok(Some(Http2Stream { pool: self, stream }));
                }
                if state.is_declined {
                    return Ok(None);
                }
                state.connecting.take_if(|(task, _)| task.is_finished());
                let (_, connecting) = state.connecting.get_or_insert_with(|| self.connect());
                connecting.clone()
            };
            connecting.await?;
        }
    }

    /// In a task of its own, which outlasts a caller that gives up.
    fn connect(self: &Arc<Self>) -> (AbortHandle, Connecting) {
        let pool = self.clone();
        let task = tokio::spawn(async move {
            let opened = timeout(pool.connect_timeout, pool.open()).await;
            let link = opened.map_err(|_| "connecting timed out")??;
            let mut state = pool.state.lock();
            state.is_declined = link.is_none();
            state.links.extend(link);
            Ok::<_, BoxError>(())
        });
        let handle = task.abort_handle();
        let ended = task.map(|ended| ended.map_err(NotSent::new)?.map_err(NotSent::new));
        (handle, ended.boxed().shared())
    }

    async fn open(&self) -> Result<Option<Link>, BoxError> {
        let dialed: BoxFuture<'_, _> = self.dialer.clone().oneshot(self.server.clone()).boxed();
        let traffic = Arc::<Traffic>::default();
        let socket = Socket::new(dialed.await?.into_inner(), traffic.clone());
        let socket = BufReader::with_capacity(READ_BUFFER, socket);
        let Some(io) = self.tls.connect(socket).await? else {
            return Ok(None);
        };
        let mut link = Link::open(io, traffic).await?;
        // Or else the waiting requests would connect again and again.
        if !link.is_usable() || link.stream().is_none() {
            return Err("the server takes no requests on a new connection".into());
        }
        Ok(Some(link))
    }
}

impl Http2Stream<'_> {
    /// `request` has only a path and a query.
    pub(super) async fn send(
        self,
        request: http::Request<kube::client::Body>,
    ) -> kube::Result<http::Response<Body>> {
        let (mut head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let mut uri = self.pool.server.clone().into_parts();
        uri.path_and_query = head.uri.into_parts().path_and_query;
        head.uri = Uri::from_parts(uri).map_err(|error| kube::Error::HttpError(error.into()))?;
        head.version = http::Version::HTTP_2;
        head.headers.extend(self.pool.headers.clone());
        if head.method != Method::GET {
            head.headers.insert(CONTENT_LENGTH, body.len().into());
        }
        let head = http::Request::from_parts(head, ());
        let sent = self.stream.send(head, body).await;
        sent.map_err(kube::Error::Service)
    }
}

/// kube shows them only to a service behind its layer.
fn extra_headers(config: &kube::Config) -> Result<HeaderMap> {
    let echo = tower::service_fn(|request: http::Request<()>| {
        ready(Ok::<_, Infallible>(request.into_parts().0.headers))
    });
    let mut service = config.extra_headers_layer()?.layer(echo);
    let Ok(headers) = service.call(http::Request::default()).into_inner();
    Ok(headers)
}
