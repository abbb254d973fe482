//! What may stand between a client and the embedded server: TLS, and a proxy. All on loopback.

use kube::client::ConfigExt;
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use std::sync::Arc;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        RootCertStore, ServerConfig,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
        server::WebPkiClientVerifier,
    },
};

pub(crate) struct Authority(CertifiedIssuer<'static, KeyPair>);

/// In PEM.
pub(crate) struct Identity {
    pub(crate) certificate: String,
    pub(crate) key: String,
}

impl Identity {
    pub(crate) fn der(&self) -> CertificateDer<'static> {
        CertificateDer::from_pem_slice(self.certificate.as_bytes()).unwrap()
    }
}

fn authority_params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, "ca");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

/// What `openssl req -x509` makes: a server's certificate that is marked as a CA.
pub(crate) fn self_signed(name: &str) -> Identity {
    let key = KeyPair::generate().unwrap();
    Identity {
        certificate: authority_params(name).self_signed(&key).unwrap().pem(),
        key: key.serialize_pem(),
    }
}

impl Authority {
    pub(crate) fn new() -> Self {
        let key = KeyPair::generate().unwrap();
        Self(CertifiedIssuer::self_signed(authority_params("ca.invalid"), key).unwrap())
    }

    pub(crate) fn pem(&self) -> String {
        self.0.pem()
    }

    pub(crate) fn issue(&self, name: &str) -> Identity {
        self.issue_until(name, 4000)
    }

    pub(crate) fn issue_until(&self, name: &str, year: i32) -> Identity {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        Identity {
            certificate: params.signed_by(&key, &self.0).unwrap().pem(),
            key: key.serialize_pem(),
        }
    }

    /// Serves the plain `upstream` over TLS, as `identity`. Clients may show a certificate of ours.
    pub(crate) async fn serve(&self, identity: &Identity, upstream: &str) -> Front<Vec<u8>> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        // The provider that kube has chosen.
        let mut client = kube::Config::new("https://127.0.0.1".parse().unwrap());
        client.root_cert = Some(Vec::new());
        let provider = client
            .rustls_client_config()
            .unwrap()
            .crypto_provider()
            .clone();
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
            .allow_unauthenticated();
        let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap();
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(clients.build().unwrap())
            .with_single_cert(vec![identity.der()], key);
        let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
        let upstream = upstream.trim_start_matches("http://").to_owned();
        listen("https", move |stream, seen| {
            let (acceptor, upstream) = (acceptor.clone(), upstream.clone());
            async move {
                let mut stream = acceptor.accept(stream).await?;
                let shown = stream.get_ref().1.peer_certificates().unwrap_or_default();
                seen.lock().extend(shown.first().map(|der| der.to_vec()));
                copy_bidirectional(&mut stream, &mut TcpStream::connect(upstream).await?).await
            }
        })
        .await
    }
}

/// A listener, and what its connections brought: client certificates, or a proxy's targets.
pub(crate) struct Front<T> {
    pub(crate) url: String,
    pub(crate) seen: Arc<Mutex<Vec<T>>>,
}

/// Another port for the plain `upstream`.
pub(crate) async fn relay(upstream: &str) -> String {
    let upstream = upstream.trim_start_matches("http://").to_owned();
    let front: Front<()> = listen("http", move |mut stream, _| {
        let upstream = TcpStream::connect(upstream.clone());
        async move { copy_bidirectional(&mut stream, &mut upstream.await?).await }
    })
    .await;
    front.url
}

/// A proxy that tunnels to ports of this machine.
pub(crate) async fn proxy() -> Front<String> {
    listen("http", |stream, seen| async move {
        let (mut stream, mut head) = (BufReader::new(stream), String::new());
        while stream.read_line(&mut head).await? > 2 {}
        let target = head.split(' ').nth(1).unwrap();
        assert!(target.starts_with("127.0.0.1:"), "{target}");
        seen.lock().push(format!("http://{target}"));
        let mut upstream = TcpStream::connect(target).await?;
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        copy_bidirectional(&mut stream, &mut upstream).await
    })
    .await
}

/// The same in SOCKS5, for clients without a login.
pub(crate) async fn socks_proxy() -> Front<String> {
    listen("socks5", |mut stream, seen| async move {
        stream.read_exact(&mut [0; 3]).await?;
        stream.write_all(&[5, 0]).await?;
        let mut request = [0; 8];
        stream.read_exact(&mut request).await?;
        assert_eq!(request, [5, 1, 0, 1, 127, 0, 0, 1]);
        let target = format!("127.0.0.1:{}", stream.read_u16().await?);
        seen.lock().push(format!("http://{target}"));
        let mut upstream = TcpStream::connect(target).await?;
        stream.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
        copy_bidirectional(&mut stream, &mut upstream).await
    })
    .await
}

async fn listen<
    T: Send + 'static,
    F: Future<Output = std::io::Result<(u64, u64)>> + Send + 'static,
>(
    scheme: &str,
    serve: impl Fn(TcpStream, Arc<Mutex<Vec<T>>>) -> F + Send + 'static,
) -> Front<T> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let front = Front {
        url: format!("{scheme}://{}", listener.local_addr().unwrap()),
        seen: Arc::default(),
    };
    let seen = front.seen.clone();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(stream, seen.clone()));
        }
    });
    front
}
