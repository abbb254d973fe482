//! The TLS handshake that offers HTTP/2, with the stack and the settings that kube would use.

#[cfg(feature = "rustls-tls")]
pub(super) mod pinned;

#[cfg_attr(feature = "rustls-tls", path = "rustls.rs")]
#[cfg_attr(
    all(feature = "openssl-tls", not(feature = "rustls-tls")),
    path = "openssl.rs"
)]
#[cfg_attr(
    not(any(feature = "openssl-tls", feature = "rustls-tls")),
    path = "none.rs"
)]
mod stack;

pub(super) use stack::Tls;

use tokio::io::{AsyncRead, AsyncWrite};

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Io for T {}

/// The name that the server's certificate must have.
#[cfg(any(feature = "openssl-tls", feature = "rustls-tls"))]
fn server_name(config: &kube::Config) -> &str {
    let host = config.cluster_url.host().unwrap_or_default();
    let name = config.tls_server_name.as_deref();
    name.unwrap_or(host.trim_matches(['[', ']']))
}
