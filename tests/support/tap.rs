//! A proxy that records what a client sends, and makes it fail on demand.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering};

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http::request::Parts;
use http_body_util::BodyExt;
use kcp_kube::testing::Fault;
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::wire::{self, Incoming};

/// The log keeps this many of the latest requests.
const LOG_CAPACITY: usize = 10_000;

/// A request that a client sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub method: String,
    /// As sent: with `/clusters/<name>`, and still escaped.
    pub path: String,
    /// Without the `?`.
    pub query: String,
    /// 0 while the client has had no reply.
    pub status: u16,
}

impl Request {
    pub fn is_watch(&self) -> bool {
        wire::is_watch(&self.query)
    }
}

type Hook = Box<dyn FnMut(&Request) -> Option<Fault> + Send>;

/// A loopback port in front of any server. It closes when dropped.
pub struct Tap {
    config: kube::Config,
    state: Arc<State>,
    _stop: DropGuard,
}

struct State {
    upstream: kube::Client,
    log: Mutex<VecDeque<(Request, Arc<AtomicU16>)>>,
    hook: Mutex<Option<Hook>>,
    is_misused: AtomicBool,
    stop: CancellationToken,
    // Shared by the watches that are open now, and replaced when used.
    cut: Mutex<CancellationToken>,
    silence: Mutex<CancellationToken>,
}

impl Tap {
    /// A tap in front of `upstream`. The client's bearer token is passed on as it is.
    pub fn new(mut upstream: kube::Config) -> Self {
        let token = upstream.auth_info.token.take();
        let stop = CancellationToken::new();
        let _runtime = super::tasks::BACKGROUND.enter();
        let state = Arc::new(State {
            upstream: wire::connect(upstream),
            log: Mutex::default(),
            hook: Mutex::default(),
            is_misused: AtomicBool::new(false),
            cut: Mutex::new(stop.child_token()),
            silence: Mutex::default(),
            stop: stop.clone(),
        });
        let serving = state.clone();
        let url = wire::serve(stop.clone(), move |parts, body| {
            serving.clone().answer(parts, body).boxed()
        });
        let mut config = wire::local_config(&url, None);
        config.auth_info.token = token;
        Self {
            config,
            state,
            _stop: stop.drop_guard(),
        }
    }

    /// Settings for a client that goes through the tap.
    pub fn config(&self) -> kube::Config {
        self.config.clone()
    }

    /// The latest requests, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        let log = self.state.log.lock();
        let with_status = |(request, status): &(Request, Arc<AtomicU16>)| Request {
            status: status.load(Ordering::SeqCst),
            ..request.clone()
        };
        log.iter().map(with_status).collect()
    }

    pub fn clear_requests(&self) {
        self.state.log.lock().clear();
    }

    /// From now on `hook` decides the fate of each request. It replaces the hook before it.
    /// Its faults may have no conditions (`on_*`, `times`) of their own.
    pub fn inject(&self, hook: impl FnMut(&Request) -> Option<Fault> + Send + 'static) {
        *self.state.hook.lock() = Some(Box::new(hook));
    }

    /// Removes the hook.
    pub fn heal(&self) {
        self.state.hook.lock().take();
    }

    /// Breaks the connection of every open watch.
    pub fn cut_watches(&self) {
        let fresh = self.state.stop.child_token();
        std::mem::replace(&mut *self.state.cut.lock(), fresh).cancel();
    }

    /// Every open watch stays open and delivers nothing more, not even its end.
    pub fn silence_watches(&self) {
        std::mem::take(&mut *self.state.silence.lock()).cancel();
    }
}

impl Drop for Tap {
    // A panic in the server's task would look like a lost connection.
    fn drop(&mut self) {
        let is_misused = self.state.is_misused.load(Ordering::SeqCst);
        assert!(
            !is_misused || std::thread::panicking(),
            "a tap ignores a fault's conditions: put them into the hook"
        );
    }
}

impl State {
    async fn answer(self: Arc<Self>, parts: Parts, body: Bytes) -> Response {
        let request = Request {
            method: parts.method.to_string(),
            path: parts.uri.path().to_owned(),
            query: parts.uri.query().unwrap_or_default().to_owned(),
            status: 0,
        };
        let watch = request.is_watch();
        let signals = watch.then(|| (self.cut.lock().clone(), self.silence.lock().clone()));
        let fault = self.hook.lock().as_mut().and_then(|hook| hook(&request));
        let status = self.record(request);

        let forward = async {
            let response = wire::forward(&self.upstream, parts, body).await.ok()?;
            Some(match signals {
                Some((cut, silence)) => interruptible(response, cut, silence),
                None => response.map(Body::new),
            })
        };
        let response = match fault {
            Some(fault) => {
                self.is_misused
                    .fetch_or(fault.has_conditions(), Ordering::SeqCst);
                self.stop
                    .run_until_cancelled(fault.intercept(forward))
                    .await
                    .flatten()
            }
            None => forward.await,
        };
        let Some(response) = response else {
            return wire::hang_up();
        };
        status.store(response.status().as_u16(), Ordering::SeqCst);
        response
    }

    fn record(&self, request: Request) -> Arc<AtomicU16> {
        let status = Arc::new(AtomicU16::new(0));
        let mut log = self.log.lock();
        if log.len() == LOG_CAPACITY {
            log.pop_front();
        }
        log.push_back((request, status.clone()));
        status
    }
}

fn interruptible(watch: Incoming, cut: CancellationToken, silence: CancellationToken) -> Response {
    watch.map(|body| {
        Body::from_stream(stream::unfold(body.into_data_stream(), move |mut data| {
            let (cut, silence) = (cut.clone(), silence.clone());
            async move {
                tokio::select! {
                    biased;
                    () = cut.cancelled() => {}
                    () = silence.cancelled() => cut.cancelled().await,
                    chunk = data.next() => return Some((chunk?.map_err(io::Error::other), data)),
                }
                Some((Err(io::Error::other("cut")), data))
            }
        }))
    })
}
