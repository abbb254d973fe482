//! The connection pool for one server.

use super::{
    credentials::{Certificate, Credential, Credentials},
    descriptors::WatchSocket,
    http2::Http2,
    response::Body,
};
use crate::model::{BoxError, Error, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{
    HeaderValue, StatusCode, Uri,
    header::{AUTHORIZATION, UPGRADE, USER_AGENT},
};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use std::{sync::Arc, time::SystemTime};
use tokio::sync::OnceCell;

pub(super) enum Connection {
    ReadyMade(kube::Client),
    Configured(Box<Pool>),
}

pub(super) struct Pool {
    /// Without what is in `credentials`.
    config: kube::Config,
    credentials: Arc<Credentials>,
    offers_http2: bool,
    client: Mutex<(Identity, Arc<OnceCell<Protocols>>)>,
}

#[derive(Clone)]
struct Protocols {
    http1: kube::Client,
    http2: Option<Arc<Http2>>,
}

/// The client certificate that a pool's connections were made with. Another needs new ones.
#[derive(Default, PartialEq)]
struct Identity {
    issued: Option<Certificate>,
    /// When its files were changed, and their sizes.
    files: Vec<(SystemTime, u64)>,
}

/// A connection that is ready for one request.
pub(super) struct Sender {
    protocols: Protocols,
    credentials: Option<Arc<Credentials>>,
    credential: Credential,
}

impl Connection {
    pub(super) fn new(
        server: Uri,
        mut config: kube::Config,
        credentials: Arc<Credentials>,
        offers_http2: bool,
    ) -> Arc<Self> {
        config.cluster_url = server;
        // kube would repeat any method after a 504, and a read timeout would cut quiet watches.
        config.default_retry = false;
        config.read_timeout = None;
        if !config.headers.iter().any(|(name, _)| name == USER_AGENT) {
            let agent = concat!("kcp-kube/", env!("CARGO_PKG_VERSION"));
            let agent = HeaderValue::from_static(agent);
            config.headers.push((USER_AGENT, agent));
        }
        Arc::new(Self::Configured(Box::new(Pool {
            config,
            credentials,
            offers_http2,
            client: Mutex::default(),
        })))
    }

    pub(super) async fn sender(&self) -> Result<Sender> {
        match self {
            Self::ReadyMade(client) => Ok(Sender {
                protocols: Protocols {
                    http1: client.clone(),
                    http2: None,
                },
                credentials: None,
                credential: Credential::default(),
            }),
            Self::Configured(pool) => {
                let credential = pool.credentials.current().await?;
                Ok(Sender {
                    protocols: pool.protocols(credential.certificate()).await?,
                    credentials: Some(pool.credentials.clone()),
                    credential,
                })
            }
        }
    }
}

impl Pool {
    async fn protocols(&self, issued: Option<&Certificate>) -> Result<Protocols> {
        // A file may be missing in the middle of a rotation, and the old connections serve on.
        let identity = self.identity(issued);
        let cell = {
            let mut client = self.client.lock();
            if let Some(identity) = identity.filter(|identity| *identity != client.0) {
                *client = (identity, Arc::default());
            }
            client.1.clone()
        };
        cell.get_or_try_init(|| Box::pin(self.build(issued)))
            .await
            .cloned()
    }

    fn identity(&self, issued: Option<&Certificate>) -> Option<Identity> {
        let user = &self.config.auth_info;
        let files = user
            .client_certificate
            .iter()
            .chain(&user.client_key)
            .map(|path| {
                let file = std::fs::metadata(path).ok()?;
                Some((file.modified().ok()?, file.len()))
            });
        Some(Identity {
            issued: issued.cloned(),
            files: files.collect::<Option<_>>()?,
        })
    }

    /// Building reads files, and panics when rustls has no crypto provider.
    async fn build(&self, issued: Option<&Certificate>) -> Result<Protocols> {
        let (mut config, offers_http2) = (self.config.clone(), self.offers_http2);
        if let Some(Certificate { chain, key }) = issued {
            config.auth_info.client_certificate_data = Some(BASE64_STANDARD.encode(&**chain));
            config.auth_info.client_key_data = Some(BASE64_STANDARD.encode(&**key).into());
        }
        let built = tokio::task::spawn_blocking(move || {
            // The file was read with the kubeconfig, and may have been a temporary one.
            config
                .root_cert_file
                .take_if(|path| config.root_cert.is_some() && !path.is_file());
            // First, as kube may install a crypto provider on the way.
            let http1 = http1_client(&config)?;
            let http2 = offers_http2.then(|| Http2::new(&config)).transpose()?;
            Ok(Protocols {
                http1,
                http2: http2.flatten(),
            })
        });
        built.await.map_err(|_| {
            Error::config("cannot set up TLS; enable the feature ring or aws-lc-rs, or install a rustls crypto provider",
            )
        })?
    }
}

fn http1_client(config: &kube::Config) -> Result<kube::Client> {
    #[cfg(feature = "rustls-tls")]
    if let Some(client) = super::tls::pinned::client(config)? {
        return Ok(client);
    }
    Ok(config.clone().try_into()?)
}

fn is_watch(uri: &Uri) -> bool {
    let mut parameters = uri.query().unwrap_or_default().split('&');
    parameters.any(|parameter| parameter == "watch=true")
}

impl Sender {
    pub(super) async fn send(
        &self,
        mut request: http::Request<kube::client::Body>,
    ) -> kube::Result<http::Response<Body>> {
        if let Some(header) = &self.credential.header {
            request.headers_mut().insert(AUTHORIZATION, header.clone());
        }
        let Protocols { http1, http2 } = &self.protocols;
        let failed = |error: BoxError| kube::Error::Service(error);
        // Only HTTP/1.1 can become a WebSocket.
        if let Some(http2) = http2
            && !request.headers().contains_key(UPGRADE)
            && let Some(stream) = http2.stream().await.map_err(|error| failed(error.into()))?
        {
            return stream.send(request).await;
        }
        // Of a ready-made client it is not known what it speaks.
        let holds_a_socket = self.credentials.is_some() && is_watch(request.uri());
        let socket = holds_a_socket.then(WatchSocket::take).transpose();
        let socket = socket.map_err(|error| failed(error.into()))?;
        let response = http1.send(request).await?;
        Ok(response.map(|body| {
            Body::new(body.map_frame(move |frame| {
                let _held_until_the_body_goes = &socket;
                frame
            }))
        }))
    }

    /// The token or password that is sent, if it is known.
    pub(super) fn secret(&self) -> Option<&str> {
        self.credential.secret()
    }

    /// Looks for newer credentials if `status` refuses these. Returns whether there may be some.
    pub(super) fn renew_after(&self, status: StatusCode) -> bool {
        let credentials = self.credentials.as_ref();
        status == StatusCode::UNAUTHORIZED
            && credentials.is_some_and(|all| all.renew(&self.credential))
    }
}
