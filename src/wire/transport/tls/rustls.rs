//! With rustls, and whichever crypto provider the program has chosen.

use super::{Io, pinned, server_name};
use crate::model::{BoxError, Result};
use kube::client::ConfigExt;
use rustls::pki_types::ServerName;
use std::sync::Arc;
use tokio_rustls::TlsConnector;

pub(crate) struct Tls {
    connector: TlsConnector,
    name: ServerName<'static>,
}

impl Tls {
    pub(crate) fn new(config: &kube::Config) -> Result<Option<Self>> {
        let Ok(name) = ServerName::try_from(server_name(config).to_owned()) else {
            return Ok(None);
        };
        let mut tls = match pinned::tls_config(config)? {
            Some((_, tls)) => tls,
            None => config.rustls_client_config()?,
        };
        tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let connector = Arc::new(tls).into();
        Ok(Some(Self { connector, name }))
    }

    /// `None` if the server does not choose HTTP/2.
    pub(crate) async fn connect(&self, socket: impl Io) -> Result<Option<Box<dyn Io>>, BoxError> {
        let stream = self.connector.connect(self.name.clone(), socket).await?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok(is_http2.then(|| Box::new(stream) as _))
    }
}
