//! Who the client is. One [`Credentials`] serves every server that a configuration is used for.

mod exec;
mod token_file;

use crate::model::{BoxError, Error, Result};
use exec::{ExecPlugin, Issued};
use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use http::{HeaderValue, header::AUTHORIZATION};
use kube::client::{ConfigExt, middleware::AuthLayer};
use std::sync::Arc;
use token_file::TokenFile;
use tokio::sync::OnceCell;
use tower::{Layer, ServiceExt};

pub(super) use exec::Certificate;

pub(super) struct Credentials(Source);

enum Source {
    TokenFile(TokenFile),
    Exec(ExecPlugin),
    /// A fixed token, a password, an auth provider, or nothing.
    Kube(Box<kube::Config>, OnceCell<Option<AuthLayer>>),
}

/// What one request is sent with.
#[derive(Default)]
pub(super) struct Credential {
    pub(super) header: Option<HeaderValue>,
    issued: Option<Arc<Issued>>,
}

impl Credentials {
    /// Takes all credentials but a client certificate out of `config`, and chooses as kubectl does.
    pub(super) fn take_from(config: &mut kube::Config) -> Arc<Self> {
        let mut own = config.clone();
        let user = &mut config.auth_info;
        (user.token, user.token_file, user.exec) = (None, None, None);
        (user.username, user.password, user.auth_provider) = (None, None, None);

        let user = &mut own.auth_info;
        if let Some(path) = user.token_file.take() {
            let file = TokenFile::new(path.into(), &inline_token(user));
            return Arc::new(Self(Source::TokenFile(file)));
        }
        user.auth_provider.take_if(|_| user.token.is_some());
        let has_other = user.token.is_some()
            || user.username.is_some()
            || user.auth_provider.is_some()
            || user.client_certificate.is_some()
            || user.client_certificate_data.is_some();
        Arc::new(Self(match user.exec.take().filter(|_| !has_other) {
            Some(exec) => Source::Exec(ExecPlugin::new(exec)),
            None => Source::Kube(own.into(), OnceCell::new()),
        }))
    }

    pub(super) async fn current(&self) -> Result<Credential> {
        let (header, issued) = match &self.0 {
            Source::TokenFile(file) => (Some(file.header()?), None),
            Source::Exec(plugin) => {
                let issued = plugin.current().await?;
                (issued.header.clone(), Some(issued))
            }
            Source::Kube(config, layer) => {
                match layer.get_or_try_init(|| auth_layer(config)).await? {
                    Some(layer) => (header_from(layer).await?, None),
                    None => (None, None),
                }
            }
        };
        Ok(Credential { header, issued })
    }

    /// Looks for something newer than `refused`. Returns whether there may be something.
    pub(super) fn renew(&self, refused: &Credential) -> bool {
        match (&self.0, &refused.header, &refused.issued) {
            (Source::TokenFile(file), Some(header), _) => file.has_replaced(header),
            (Source::Exec(plugin), _, Some(issued)) => plugin.forget(issued),
            _ => false,
        }
    }
}

impl Credential {
    /// The client certificate that an exec plugin gave.
    pub(super) fn certificate(&self) -> Option<&Certificate> {
        self.issued.as_ref()?.certificate.as_ref()
    }

    /// The header without its scheme, to find it in a reply.
    pub(super) fn secret(&self) -> Option<&str> {
        Some(self.header.as_ref()?.to_str().ok()?.split_once(' ')?.1)
    }
}

fn inline_token(user: &kube::config::AuthInfo) -> String {
    let user = serde_json::to_value(user).unwrap_or_default();
    user["token"].as_str().unwrap_or_default().to_owned()
}

fn bearer(token: &str) -> Result<HeaderValue, &'static str> {
    let mut header = HeaderValue::try_from(format!("Bearer {token}"))
        .map_err(|_| "the token has a line break or another control character in it")?;
    header.set_sensitive(true);
    Ok(header)
}

fn unusable(why: impl std::fmt::Display) -> Error {
    Error::config(format!("cannot get credentials: {why}"))
}

async fn auth_layer(config: &kube::Config) -> Result<Option<AuthLayer>> {
    // kube panics on a token that cannot be a header, such as one from a YAML block.
    bearer(&inline_token(&config.auth_info)).map_err(unusable)?;
    // An auth provider may run a command.
    let config = config.clone();
    let layer = tokio::task::spawn_blocking(move || config.auth_layer().map_err(Error::from));
    layer
        .await
        .map_err(|_| unusable("the auth provider's token is malformed"))?
}

/// kube shows its header only to a service behind its layer. All of those share one token.
fn header_from(layer: &AuthLayer) -> BoxFuture<'static, Result<Option<HeaderValue>>> {
    let echo = tower::service_fn(|mut request: http::Request<String>| {
        let header = request.headers_mut().remove(AUTHORIZATION);
        std::future::ready(Ok::<_, BoxError>(http::Response::new(header)))
    });
    let reply = layer.layer(echo).oneshot(http::Request::default());
    reply
        .map_ok(http::Response::into_body)
        .map_err(|error| kube::Error::Service(error).into())
        .boxed()
}
