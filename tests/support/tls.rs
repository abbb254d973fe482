//! TLS in front of a plain server, with HTTP/2 or without.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use kube::client::ConfigExt;
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::tasks::BACKGROUND;
use super::wire;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http1,
    /// With so many streams on a connection.
    Http2(u32),
}

/// Where the server behind it hangs up, it resets that stream, and each 16th time closes the whole
/// connection. It closes when dropped.
pub struct TlsFront {
    config: kube::Config,
    state: Arc<State>,
    _stop: DropGuard,
}

struct State {
    protocol: Protocol,
    acceptor: TlsAcceptor,
    upstream: kube::Client,
    accepted: AtomicUsize,
    open: AtomicUsize,
    hang_ups: AtomicUsize,
    // Shared by the connections that are open now, and replaced when used.
    freeze: Mutex<CancellationToken>,
    go_away: Mutex<CancellationToken>,
}

impl TlsFront {
    /// The client's bearer token and path are passed on as they are.
    pub fn new(upstream: kube::Config, protocol: Protocol) -> Self {
        let _runtime = BACKGROUND.enter();
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a port");
        listener.set_nonblocking(true).expect("a listener");
        let listener = TcpListener::from_std(listener).expect("a listener");
        let (address, url) = (listener.local_addr().unwrap(), &upstream.cluster_url);
        let (acceptor, authority) = acceptor(protocol);
        let mut config = wire::local_config(&format!("https://{address}{}", url.path()), None);
        config.auth_info.token = upstream.auth_info.token.clone();
        config.root_cert = Some(vec![authority]);
        let upstream = format!("http://{}", url.authority().expect("a host"));
        let state = Arc::new(State {
            protocol,
            acceptor,
            upstream: wire::connect(wire::local_config(&upstream, None)),
            accepted: AtomicUsize::new(0),
            open: AtomicUsize::new(0),
            hang_ups: AtomicUsize::new(0),
            freeze: Mutex::default(),
            go_away: Mutex::default(),
        });
        let (stop, shared) = (CancellationToken::new(), state.clone());
        let all = stop.clone();
        tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (state, close) = (shared.clone(), all.child_token());
                state.accepted.fetch_add(1, SeqCst);
                state.open.fetch_add(1, SeqCst);
                tokio::spawn(async move {
                    close.run_until_cancelled(state.serve(socket, &close)).await;
                    state.open.fetch_sub(1, SeqCst);
                });
            }
        }));
        Self {
            config,
            state,
            _stop: stop.drop_guard(),
        }
    }

    pub fn config(&self) -> kube::Config {
        self.config.clone()
    }

    /// How many connections there have been.
    pub fn accepted(&self) -> usize {
        self.state.accepted.load(SeqCst)
    }

    pub fn open(&self) -> usize {
        self.state.open.load(SeqCst)
    }

    /// Every open connection stays open, and nothing more passes through it.
    pub fn freeze(&self) {
        std::mem::take(&mut *self.state.freeze.lock()).cancel();
    }

    /// Every open connection finishes its requests, and takes no more.
    pub fn go_away(&self) {
        std::mem::take(&mut *self.state.go_away.lock()).cancel();
    }
}

impl State {
    async fn serve(self: &Arc<Self>, socket: TcpStream, close: &CancellationToken) -> Option<()> {
        let (freeze, go_away) = (self.freeze.lock().clone(), self.go_away.lock().clone());
        socket.set_nodelay(true).ok()?;
        let socket = TokioIo::new(self.acceptor.accept(socket).await.ok()?);
        let mut server = auto::Builder::new(TokioExecutor::new());
        if let Protocol::Http2(streams) = self.protocol {
            server.http2().max_concurrent_streams(streams);
        }
        let answer = |request| self.clone().answer(request, close.clone());
        let connection = server.serve_connection(socket, hyper::service::service_fn(answer));
        tokio::pin!(connection);
        tokio::select! {
            biased;
            () = freeze.cancelled() => std::future::pending().await,
            () = go_away.cancelled() => connection.as_mut().graceful_shutdown(),
            ended = &mut connection => return ended.ok(),
        }
        connection.await.ok()
    }

    async fn answer(
        self: Arc<Self>,
        request: http::Request<Incoming>,
        close: CancellationToken,
    ) -> io::Result<wire::Incoming> {
        let (mut parts, body) = request.into_parts();
        let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
        let path = parts.uri.path_and_query().expect("a path").clone();
        (parts.uri, parts.version) = (path.into(), http::Version::HTTP_11);
        let reply = wire::forward(&self.upstream, parts, body).await;
        if reply.is_err() && self.hang_ups.fetch_add(1, SeqCst) % 16 == 15 {
            close.cancel();
        }
        reply.map_err(io::Error::other)
    }
}

/// With the certificate of its authority.
fn acceptor(protocol: Protocol) -> (TlsAcceptor, Vec<u8>) {
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, "ca");
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let own = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    let own = own.signed_by(&key, &authority).unwrap();
    let key = PrivatePkcs8KeyDer::from(key.serialize_der());
    // The provider that kube has chosen.
    let mut client = wire::local_config("https://127.0.0.1", None);
    client.root_cert = Some(Vec::new());
    let client = client.rustls_client_config().unwrap();
    let mut config = ServerConfig::builder_with_provider(client.crypto_provider().clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![own.der().clone()], key.into())
        .unwrap();
    config.alpn_protocols = match protocol {
        Protocol::Http1 => vec![b"http/1.1".into()],
        Protocol::Http2(_) => vec![b"h2".into(), b"http/1.1".into()],
    };
    (Arc::new(config).into(), authority.der().to_vec())
}
