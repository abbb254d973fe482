//! Trusts a server whose own certificate is given as the certificate authority.
//!
//! Go accepts that and rustls does not. kube's client takes no verifier, so this builds its like.

use super::server_name;
use crate::{model::Result, wire::transport::dial::dialer};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy,
    rt::{TokioExecutor, TokioTimer},
};
use kube::client::{Body, ConfigExt};
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use std::sync::Arc;
use tower::ServiceBuilder;

/// The server's name and settings that trust it. `None` if kube's own settings will do.
pub(super) fn tls_config(
    config: &kube::Config,
) -> Result<Option<(ServerName<'static>, ClientConfig)>> {
    let Some((name, verifier)) = Verifier::if_needed(config) else {
        return Ok(None);
    };
    let mut tls = config.rustls_client_config()?;
    tls.dangerous().set_certificate_verifier(Arc::new(verifier));
    Ok(Some((name, tls)))
}

/// An HTTP/1.1 client. `None` if kube's own will do, or has to: behind an https proxy.
pub(crate) fn client(config: &kube::Config) -> Result<Option<kube::Client>> {
    let Some((dialer, (name, tls))) = dialer(config).zip(tls_config(config)?) else {
        return Ok(None);
    };
    let https = HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_only()
        .with_server_name_resolver(FixedServerNameResolver::new(name))
        .enable_http1();
    let pool = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build::<_, Body>(https.wrap_connector(dialer));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(config.extra_headers_layer()?)
        .service(pool);
    Ok(Some(kube::Client::new(service, &config.default_namespace)))
}

#[derive(Debug)]
struct Verifier {
    authorities: Arc<WebPkiServerVerifier>,
    trusted: Vec<CertificateDer<'static>>,
}

impl Verifier {
    /// If the authorities include a certificate for this server that they would not accept.
    fn if_needed(config: &kube::Config) -> Option<(ServerName<'static>, Self)> {
        if config.accept_invalid_certs || config.cluster_url.scheme_str() != Some("https") {
            return None;
        }
        let name = ServerName::try_from(server_name(config).to_owned()).ok()?;
        let trusted: Vec<_> = config
            .root_cert
            .clone()?
            .into_iter()
            .map(CertificateDer::from)
            .collect();
        let own = trusted
            .iter()
            .find(|certificate| check_name(certificate, &name).is_ok())?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let provider = config
            .rustls_client_config()
            .ok()?
            .crypto_provider()
            .clone();
        let authorities = WebPkiServerVerifier::builder_with_provider(roots.into(), provider)
            .build()
            .ok()?;
        let verdict = authorities.verify_server_cert(own, &[], &name, &[], UnixTime::now());
        verdict.is_err().then_some((
            name,
            Self {
                authorities,
                trusted,
            },
        ))
    }
}

fn check_name(certificate: &CertificateDer, name: &ServerName) -> Result<(), Error> {
    verify_server_name(&ParsedCertificate::try_from(certificate)?, name)
}

/// Whether a certificate fails only for its issuer, or for being marked as a CA. Its dates are
/// checked before either.
fn lacks_only_an_issuer(error: &Error) -> bool {
    use rustls::CertificateError::{Other, UnknownIssuer};
    match error {
        Error::InvalidCertificate(UnknownIssuer) => true,
        Error::InvalidCertificate(Other(other)) => {
            format!("{other:?}").contains("CaUsedAsEndEntity")
        }
        _ => false,
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self
            .authorities
            .verify_server_cert(certificate, intermediates, name, ocsp, now)
        {
            Err(error) if lacks_only_an_issuer(&error) && self.trusted.contains(certificate) => {
                check_name(certificate, name).map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.authorities
            .verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.authorities
            .verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.authorities.supported_verify_schemes()
    }
}
