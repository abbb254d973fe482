//! Trusts a server whose own certificate is given as the certificate authority.
//!
//! Go accepts that and rustls does not. kube's client takes no verifier, so this builds its like.

use crate::model::Result;
use http::{HeaderValue, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::{
        legacy::{
            self,
            connect::{Connect, HttpConnector, proxy::Tunnel},
        },
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::client::{Body, ConfigExt};
use rustls::{
    DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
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

/// `None` if kube's own client will do, or has to: behind an https or SOCKS proxy.
pub(super) fn client(config: &kube::Config) -> Result<Option<kube::Client>> {
    let is_reachable = config
        .proxy_url
        .iter()
        .all(|proxy| proxy.scheme_str() == Some("http"));
    let Some((name, verifier)) = is_reachable.then(|| Verifier::if_needed(config)).flatten() else {
        return Ok(None);
    };
    let mut tls = config.rustls_client_config()?;
    tls.dangerous().set_certificate_verifier(Arc::new(verifier));
    let https = HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_only()
        .with_server_name_resolver(FixedServerNameResolver::new(name))
        .enable_http1();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(config.connect_timeout);
    let client = match &config.proxy_url {
        Some(proxy) => {
            let tunnel = Tunnel::new(proxy.clone(), tcp);
            let tunnel = proxy_login(proxy, &config.cluster_url)
                .into_iter()
                .fold(tunnel, Tunnel::with_auth);
            over(https.wrap_connector(tunnel), config)
        }
        None => over(https.wrap_connector(tcp), config),
    };
    client.map(Some)
}

fn proxy_login(proxy: &Uri, server: &Uri) -> Option<HeaderValue> {
    let matcher = Matcher::builder().all(proxy.to_string()).build();
    matcher.intercept(server)?.basic_auth().cloned()
}

fn over(
    connector: impl Connect + Clone + Send + Sync + 'static,
    config: &kube::Config,
) -> Result<kube::Client> {
    let pool = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build::<_, Body>(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(config.extra_headers_layer()?)
        .service(pool);
    Ok(kube::Client::new(service, &config.default_namespace))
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
        let host = config.cluster_url.host()?.trim_matches(['[', ']']);
        let name = config.tls_server_name.as_deref().unwrap_or(host);
        let name = ServerName::try_from(name.to_owned()).ok()?;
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
