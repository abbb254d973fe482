//! The connection pool for one server.

use super::credentials::{Certificate, Credential, Credentials};
use crate::model::{Error, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{
    HeaderValue, StatusCode, Uri,
    header::{AUTHORIZATION, USER_AGENT},
};
use kube::client::Body;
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
    client: Mutex<(Identity, Arc<OnceCell<kube::Client>>)>,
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
    client: kube::Client,
    credentials: Option<Arc<Credentials>>,
    credential: Credential,
}

impl Connection {
    pub(super) fn new(
        server: Uri,
        mut config: kube::Config,
        credentials: Arc<Credentials>,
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
            client: Mutex::default(),
        })))
    }

    pub(super) async fn sender(&self) -> Result<Sender> {
        match self {
            Self::ReadyMade(client) => Ok(Sender {
                client: client.clone(),
                credentials: None,
                credential: Credential::default(),
            }),
            Self::Configured(pool) => {
                let credential = pool.credentials.current().await?;
                Ok(Sender {
                    client: pool.client(credential.certificate()).await?,
                    credentials: Some(pool.credentials.clone()),
                    credential,
                })
            }
        }
    }
}

impl Pool {
    async fn client(&self, issued: Option<&Certificate>) -> Result<kube::Client> {
        // A file may be missing in the middle of a rotation, and the old connections serve on.
        let identity = self.identity(issued);
        let cell = {
            let mut client = self.client.lock();
            if let Some(identity) = identity.filter(|identity| *identity != client.0) {
                *client = (identity, Arc::default());
            }
            client.1.clone()
        };
        cell.get_or_try_init(|| self.build(issued)).await.cloned()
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
    async fn build(&self, issued: Option<&Certificate>) -> Result<kube::Client> {
        let mut config = self.config.clone();
        if let Some(Certificate { chain, key }) = issued {
            config.auth_info.client_certificate_data = Some(BASE64_STANDARD.encode(&**chain));
            config.auth_info.client_key_data = Some(BASE64_STANDARD.encode(&**key).into());
        }
        let built = tokio::task::spawn_blocking(move || {
            // The file was read with the kubeconfig, and may have been a temporary one.
            config
                .root_cert_file
                .take_if(|path| config.root_cert.is_some() && !path.is_file());
            #[cfg(feature = "rustls-tls")]
            if let Some(client) = super::pinned::client(&config)? {
                return Ok(client);
            }
            Ok(kube::Client::try_from(config)?)
        });
        built.await.map_err(|_| {
            Error::config("cannot set up TLS; enable the feature ring or aws-lc-rs, or install a rustls crypto provider",
            )
        })?
    }
}

impl Sender {
    pub(super) async fn send(
        &self,
        mut request: http::Request<Body>,
    ) -> kube::Result<http::Response<Body>> {
        if let Some(header) = &self.credential.header {
            request.headers_mut().insert(AUTHORIZATION, header.clone());
        }
        self.client.send(request).await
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
