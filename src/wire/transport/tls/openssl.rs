//! With OpenSSL.

use super::{Io, server_name};
use crate::model::{BoxError, Result};
use kube::client::ConfigExt;
use openssl::ssl::{SslConnector, SslVerifyMode};
use std::pin::Pin;
use tokio_openssl::SslStream;

pub(crate) struct Tls {
    connector: SslConnector,
    name: String,
}

impl Tls {
    pub(crate) fn new(config: &kube::Config) -> Result<Option<Self>> {
        let mut builder = config.openssl_ssl_connector_builder()?;
        if config.accept_invalid_certs {
            builder.set_verify(SslVerifyMode::NONE);
        }
        Ok(Some(Self {
            connector: builder.build(),
            name: server_name(config).to_owned(),
        }))
    }

    /// `None` if the server does not choose HTTP/2.
    pub(crate) async fn connect(&self, socket: impl Io) -> Result<Option<Box<dyn Io>>, BoxError> {
        let mut session = self.connector.configure()?.into_ssl(&self.name)?;
        session.set_alpn_protos(b"\x02h2\x08http/1.1")?;
        let mut stream = SslStream::new(session, socket)?;
        if let Err(error) = Pin::new(&mut stream).connect().await {
            // The error alone does not say what is wrong with a certificate.
            return Err(format!("{error} ({})", stream.ssl().verify_result()).into());
        }
        let is_http2 = stream.ssl().selected_alpn_protocol() == Some(b"h2");
        Ok(is_http2.then(|| Box::new(stream) as _))
    }
}
