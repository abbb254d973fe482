//! The connection pool and credentials for one server.

use super::token_file::TokenFile;
use crate::error::{Error, ErrorKind, Result};
use http::{
    HeaderValue, StatusCode, Uri,
    header::{AUTHORIZATION, USER_AGENT},
};
use k8s_openapi::jiff::Timestamp;
use kube::client::Body;
use parking_lot::Mutex;
use std::{sync::Arc, time::Duration};
use tokio::{sync::OnceCell, time::Instant};

/// An exec plugin whose credentials are refused runs again, but no more often than this.
const PLUGIN_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Connection {
    /// As the user gave it, but for `server`. `None` for a ready-made client.
    config: Option<kube::Config>,
    token_file: Option<TokenFile>,
    client: Mutex<Arc<OnceCell<(kube::Client, Instant)>>>,
}

/// A connection that is ready for one request.
pub(super) struct Sender {
    connection: Arc<Connection>,
    client: kube::Client,
    built_at: Instant,
    token: Option<HeaderValue>,
}

impl Connection {
    pub(super) fn new(server: Uri, mut config: kube::Config) -> Arc<Self> {
        config.cluster_url = server;
        // kube would repeat any method after a 504, and a read timeout would cut quiet watches.
        config.default_retry = false;
        config.read_timeout = None;
        if !config.headers.iter().any(|(name, _)| name == USER_AGENT) {
            let agent = concat!("kcp-kube/", env!("CARGO_PKG_VERSION"));
            let agent = HeaderValue::from_static(agent);
            config.headers.push((USER_AGENT, agent));
        }
        Arc::new(Self {
            token_file: TokenFile::take_from(&mut config),
            config: Some(config),
            client: Mutex::default(),
        })
    }

    pub(super) fn ready_made(client: kube::Client) -> Arc<Self> {
        Arc::new(Self {
            config: None,
            token_file: None,
            client: Mutex::new(Arc::new((client, Instant::now()).into())),
        })
    }

    pub(super) async fn sender(self: Arc<Self>) -> Result<Sender> {
        // kube never reloads a client certificate that an exec plugin gave it.
        self.forget_client_if(|client, _| {
            (client.valid_until()).is_some_and(|expiry| expiry <= Timestamp::now())
        });
        let cell = self.client.lock().clone();
        let (client, built_at) = cell.get_or_try_init(|| self.build()).await?.clone();
        let token = self.token_file.as_ref().map(TokenFile::header);
        Ok(Sender {
            token: token.transpose()?,
            connection: self,
            client,
            built_at,
        })
    }

    fn plugin(&self) -> Option<&str> {
        let exec = self.config.as_ref()?.auth_info.exec.as_ref()?;
        exec.command.as_deref()
    }

    /// Has the exec plugin, if there is one, run again for the next request.
    fn forget_client_if(&self, is_stale: impl FnOnce(&kube::Client, Instant) -> bool) {
        if self.plugin().is_some() {
            let mut cell = self.client.lock();
            if cell.get().is_some_and(|(client, at)| is_stale(client, *at)) {
                *cell = Arc::default();
            }
        }
    }

    /// Building runs exec plugins, which block, and panics when rustls has no crypto provider.
    async fn build(&self) -> Result<(kube::Client, Instant)> {
        let config = self.config.clone();
        config.iter().try_for_each(check_token)?;
        let built = tokio::task::spawn_blocking(|| config.map(kube::Client::try_from)).await;
        match (built, self.plugin()) {
            (Ok(Some(Ok(client))), _) => Ok((client, Instant::now())),
            (Ok(Some(Err(error @ kube::Error::Auth(_)))), Some(plugin)) => {
                Err(Error::from(error).context(format_args!("exec plugin {plugin:?}")))
            }
            (Ok(Some(Err(error))), _) => Err(Error::from(error)),
            _ => Err(Error::new(
                ErrorKind::Config,
                "cannot set up TLS; enable the feature ring or aws-lc-rs, or install a rustls crypto provider",
            )),
        }
    }
}

/// kube panics on a token that cannot be a header, such as one from a YAML block with its newline.
fn check_token(config: &kube::Config) -> Result<()> {
    let user = serde_json::to_value(&config.auth_info).unwrap_or_default();
    let token = user["token"].as_str().unwrap_or_default();
    HeaderValue::try_from(token).map(drop).map_err(|_| {
        let message = "the token has a line break or another control character in it";
        Error::new(ErrorKind::Config, message)
    })
}

impl Sender {
    pub(super) async fn send(
        &self,
        mut request: http::Request<Body>,
    ) -> kube::Result<http::Response<Body>> {
        if let Some(token) = &self.token {
            request.headers_mut().insert(AUTHORIZATION, token.clone());
        }
        self.client.send(request).await
    }

    /// Looks for newer credentials if `status` refuses these. Returns whether there may be some.
    pub(super) fn renew_after(&self, status: StatusCode) -> bool {
        if status != StatusCode::UNAUTHORIZED {
            return false;
        }
        if let (Some(file), Some(token)) = (&self.connection.token_file, &self.token) {
            return file.has_replaced(token);
        }
        let is_due = self.connection.plugin().is_some() && self.built_at.elapsed() >= PLUGIN_PAUSE;
        self.connection
            .forget_client_if(|_, built_at| is_due && built_at == self.built_at);
        is_due
    }
}
