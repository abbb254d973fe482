//! One `kube::Client` per server, and the rules for where credentials may go.

use super::refusal;
use crate::{
    error::{Error, ErrorKind, Result},
    name::Endpoint,
};
use http::{HeaderValue, Uri, header::USER_AGENT};
use k8s_openapi::jiff::Timestamp;
use lru::LruCache;
use parking_lot::Mutex;
use std::{net::IpAddr, num::NonZeroUsize, sync::Arc};
use tokio::sync::OnceCell;

/// Servers beside the configured ones whose connection pools are kept.
const OTHER_SERVERS: NonZeroUsize = NonZeroUsize::new(256).unwrap();

pub(crate) struct Connections {
    home: Home,
    /// Credentials that the user gave for particular endpoints, longest URL first.
    configured: Vec<(Endpoint, Arc<Connection>)>,
    others: Mutex<LruCache<String, Arc<Connection>>>,
    allowed_hosts: Option<Vec<String>>,
}

enum Home {
    Config(Endpoint, Arc<Connection>),
    Opaque(kube::Client),
}

impl Connections {
    pub(crate) fn from_config(endpoint: Endpoint, config: kube::Config) -> Result<Self> {
        let connection = Connection::new(&endpoint, config)?;
        Ok(Self::new(Home::Config(endpoint, connection)))
    }

    pub(crate) fn from_client(client: kube::Client) -> Self {
        Self::new(Home::Opaque(client))
    }

    fn new(home: Home) -> Self {
        Self {
            home,
            configured: Vec::new(),
            others: Mutex::new(LruCache::new(OTHER_SERVERS)),
            allowed_hosts: None,
        }
    }

    pub(crate) fn add(&mut self, config: kube::Config) -> Result<()> {
        let (endpoint, _) = Endpoint::parse(&config.cluster_url.to_string())?;
        let connection = Connection::new(&endpoint, config)?;
        self.configured.push((endpoint, connection));
        self.configured
            .sort_by_key(|(endpoint, _)| std::cmp::Reverse(endpoint.url().len()));
        Ok(())
    }

    pub(crate) fn allow_only(&mut self, hosts: Option<Vec<String>>) {
        self.allowed_hosts = hosts;
    }

    /// A client whose base URL is the endpoint's server, without any path.
    pub(crate) async fn client(&self, endpoint: &Endpoint) -> Result<kube::Client> {
        let covers = |base: &Endpoint| {
            endpoint
                .url()
                .strip_prefix(base.url())
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let connection = match (
            self.configured.iter().find(|(base, _)| covers(base)),
            &self.home,
        ) {
            (Some((_, connection)), _) => connection.clone(),
            (None, Home::Opaque(client)) if endpoint.server().is_empty() => {
                return Ok(client.clone());
            }
            (None, Home::Config(home, connection)) if home.server() == endpoint.server() => {
                connection.clone()
            }
            (None, Home::Config(_, connection)) if !endpoint.server().is_empty() => {
                self.other(endpoint, &connection.config)?
            }
            (None, _) => {
                return Err(Error::new(
                    ErrorKind::Config,
                    format!(
                        "no credentials for {endpoint}: a kube::Client reveals neither its URL nor its credentials, \
                         so build the client from a kube::Config"
                    ),
                ));
            }
        };
        connection.client().await
    }

    fn other(&self, endpoint: &Endpoint, config: &kube::Config) -> Result<Arc<Connection>> {
        let mut others = self.others.lock();
        if let Some(known) = others.get(endpoint.server()) {
            return Ok(known.clone());
        }
        check_destination(&server_uri(endpoint)?, self.allowed_hosts.as_deref()).map_err(
            |why| {
                Error::new(
                    ErrorKind::Config,
                    format!("will not send credentials to {endpoint}: {why}"),
                )
            },
        )?;
        let connection = Connection::new(endpoint, config.clone())?;
        others.put(endpoint.server().to_owned(), connection.clone());
        Ok(connection)
    }
}

/// Endpoint URLs come from objects on the server, so they are not trusted like a kubeconfig.
fn check_destination(server: &Uri, allowed_hosts: Option<&[String]>) -> Result<(), &'static str> {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    if server.scheme_str() != Some("https") && !is_loopback {
        return Err("it is neither https nor on loopback");
    }
    let allows = |pattern: &String| match pattern.strip_prefix('*') {
        Some(suffix) => suffix.starts_with('.') && host.ends_with(&suffix.to_ascii_lowercase()),
        None => pattern.eq_ignore_ascii_case(host),
    };
    match allowed_hosts {
        Some(patterns) if !patterns.iter().any(allows) => {
            Err("its host is not among the allowed hosts")
        }
        _ => Ok(()),
    }
}

fn server_uri(endpoint: &Endpoint) -> Result<Uri> {
    endpoint
        .server()
        .parse()
        .map_err(|_| Error::new(ErrorKind::Config, format!("{endpoint} is not a valid URL")))
}

struct Connection {
    config: kube::Config,
    client: Mutex<Arc<OnceCell<kube::Client>>>,
}

impl Connection {
    fn new(endpoint: &Endpoint, mut config: kube::Config) -> Result<Arc<Self>> {
        config.cluster_url = server_uri(endpoint)?;
        // kube would repeat any method after a 504, and a read timeout would cut quiet watches.
        config.default_retry = false;
        config.read_timeout = None;
        if !config.headers.iter().any(|(name, _)| name == USER_AGENT) {
            let agent = concat!("kcp-kube/", env!("CARGO_PKG_VERSION"));
            config
                .headers
                .push((USER_AGENT, HeaderValue::from_static(agent)));
        }
        Ok(Arc::new(Self {
            config,
            client: Mutex::default(),
        }))
    }

    async fn client(&self) -> Result<kube::Client> {
        let cell = {
            let mut cell = self.client.lock();
            // kube never reloads a client certificate that an exec plugin gave it.
            let expiry = cell.get().and_then(|client| *client.valid_until());
            if expiry.is_some_and(|expiry| expiry <= Timestamp::now()) {
                *cell = Arc::default();
            }
            cell.clone()
        };
        cell.get_or_try_init(|| build(self.config.clone()))
            .await
            .cloned()
    }
}

/// Building runs exec plugins, which block, and panics when rustls has no crypto provider.
async fn build(config: kube::Config) -> Result<kube::Client> {
    let built =
        tokio::task::spawn_blocking(|| kube::Client::try_from(config).map_err(refusal::from_kube))
            .await;
    built.unwrap_or_else(|_| {
        Err(Error::new(
            ErrorKind::Config,
            "cannot set up TLS; enable the feature ring or aws-lc-rs, or install a rustls crypto provider",
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_only_to_https_or_loopback() {
        let check = |url: &str, hosts: Option<&[String]>| {
            check_destination(&url.parse().unwrap(), hosts).is_ok()
        };
        for url in [
            "https://shard.example",
            "http://127.0.0.1:1",
            "http://[::1]:1",
            "http://localhost",
        ] {
            assert!(check(url, None), "{url}");
        }
        for url in [
            "http://shard.example",
            "http://127.0.0.1.example",
            "http://localhost.example",
        ] {
            assert!(!check(url, None), "{url}");
        }
        let hosts = ["*.kcp.example".to_owned(), "one.example".to_owned()];
        assert!(check("https://a.kcp.example:6443", Some(&hosts)));
        assert!(check("https://one.example", Some(&hosts)));
        assert!(!check("https://notkcp.example", Some(&hosts)));
        assert!(!check("http://127.0.0.1", Some(&hosts)));
    }
}
