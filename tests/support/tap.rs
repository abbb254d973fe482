//! A proxy that records what a client sends, and makes it fail on demand.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering};
use std::sync::{Arc, OnceLock};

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
    /// Which of the tap's servers it is for.
    pub shard: usize,
    pub method: String,
    /// As sent: with `/clusters/<name>`, and still escaped.
    pub path: String,
    /// Without the `?`.
    pub query: String,
    /// 0 while the client has had no reply, and 499 if it has left without one.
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
    /// Each shard's URL, and the tap's for it.
    aliases: OnceLock<Vec<(String, String)>>,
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
    pub fn new(upstream: kube::Config) -> Self {
        Self::start(vec![upstream]).0
    }

    /// One tap with a port for each shard. Shards and endpoint slices that are read through it
    /// name these ports, so a client that follows them stays behind the tap.
    pub fn over_shards(shards: Vec<kube::Config>) -> Self {
        let urls = Vec::from_iter(shards.iter().map(url_of));
        let (tap, ports) = Self::start(shards);
        (tap.state.aliases).get_or_init(|| urls.into_iter().zip(ports).collect());
        tap
    }

    /// The same token and path, at the tap's port for that shard.
    pub fn through(&self, direct: &kube::Config) -> kube::Config {
        let mut config = wire::local_config(&self.state.alias(url_of(direct)), None);
        config.auth_info.token = direct.auth_info.token.clone();
        config
    }

    /// Also returns the URL for each upstream.
    fn start(upstreams: Vec<kube::Config>) -> (Self, Vec<String>) {
        let token = upstreams[0].auth_info.token.clone();
        let stop = CancellationToken::new();
        let _runtime = super::tasks::BACKGROUND.enter();
        let state = Arc::new(State {
            aliases: OnceLock::new(),
            log: Mutex::default(),
            hook: Mutex::default(),
            is_misused: AtomicBool::new(false),
            cut: Mutex::new(stop.child_token()),
            silence: Mutex::default(),
            stop: stop.clone(),
        });
        let serve = |(shard, mut upstream): (usize, kube::Config)| {
            upstream.auth_info.token = None;
            let (state, upstream) = (state.clone(), wire::connect(upstream));
            wire::serve(stop.clone(), move |parts, body| {
                let state = state.clone();
                state.answer(shard, upstream.clone(), parts, body).boxed()
            })
        };
        let urls = Vec::from_iter(upstreams.into_iter().enumerate().map(serve));
        let mut config = wire::local_config(&urls[0], None);
        config.auth_info.token = token;
        let tap = Self {
            config,
            state,
            _stop: stop.drop_guard(),
        };
        (tap, urls)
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

/// The server drops a request's future when its client leaves.
struct Waiting<'a>(Option<&'a AtomicU16>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some(status) = self.0 {
            status.store(499, Ordering::SeqCst);
        }
    }
}

impl State {
    async fn answer(
        self: Arc<Self>,
        shard: usize,
        upstream: kube::Client,
        parts: Parts,
        body: Bytes,
    ) -> Response {
        let request = Request {
            shard,
            method: parts.method.to_string(),
            path: parts.uri.path().to_owned(),
            query: parts.uri.query().unwrap_or_default().to_owned(),
            status: 0,
        };
        let watch = request.is_watch();
        let signals = watch.then(|| (self.cut.lock().clone(), self.silence.lock().clone()));
        let fault = self.hook.lock().as_mut().and_then(|hook| hook(&request));
        let names_shards = ["/shards", "/apiexportendpointslices"]
            .iter()
            .any(|it| request.path.contains(it));
        let status = self.record(request);
        let mut waiting = Waiting(Some(&status));

        let forward = async {
            let response = wire::forward(&upstream, parts, body).await.ok()?;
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
        waiting.0 = None;
        let Some(response) = response else {
            return wire::hang_up();
        };
        status.store(response.status().as_u16(), Ordering::SeqCst);
        let is_json = wire::header_text(response.headers(), "content-type").starts_with(wire::JSON);
        if names_shards && is_json && self.aliases.get().is_some() {
            return self.with_aliases(response);
        }
        response
    }

    fn alias(&self, text: String) -> String {
        let aliases = self.aliases.get().into_iter().flatten();
        aliases.fold(text, |text, (url, alias)| text.replace(url, alias))
    }

    /// Line by line, since a chunk may end within a URL.
    fn with_aliases(self: Arc<Self>, mut response: Response) -> Response {
        response.headers_mut().remove("content-length");
        let mut unsent = Vec::new();
        response.map(|body| {
            let chunks = body
                .into_data_stream()
                .map(Some)
                .chain(stream::iter([None]));
            Body::from_stream(chunks.map(move |chunk| {
                let end = match chunk.transpose()? {
                    Some(chunk) => {
                        unsent.extend(chunk);
                        let newline = unsent.iter().rposition(|byte| *byte == b'\n');
                        newline.map_or(0, |at| at + 1)
                    }
                    None => unsent.len(),
                };
                let lines = String::from_utf8_lossy(unsent.drain(..end).as_slice()).into_owned();
                Ok::<_, axum::Error>(self.alias(lines))
            }))
        })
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

fn url_of(config: &kube::Config) -> String {
    let url = config.cluster_url.to_string();
    url.trim_end_matches('/').to_owned()
}
