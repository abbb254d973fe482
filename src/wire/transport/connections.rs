//! One connection per server, and the rules for where credentials may go.

use super::{
    connection::{Connection, Sender},
    credentials::Credentials,
    proxy,
};
use crate::model::{Endpoint, Error, Result};
use http::Uri;
use lru::LruCache;
use parking_lot::Mutex;
use std::{num::NonZeroUsize, sync::Arc};

/// Servers beside the configured ones whose connection pools are kept.
const OTHER_SERVERS: NonZeroUsize = NonZeroUsize::new(256).unwrap();

pub(crate) struct Connections {
    home: Home,
    /// Credentials that the user gave for particular endpoints, longest URL first.
    configured: Vec<(Endpoint, Arc<Connection>)>,
    others: Mutex<LruCache<String, Arc<Connection>>>,
    allowed_hosts: Option<Vec<String>>,
    offers_http2: bool,
}

struct Home {
    endpoint: Endpoint,
    connection: Arc<Connection>,
    /// What other servers are reached with. A `kube::Client` does not reveal it.
    config: Option<(kube::Config, Arc<Credentials>)>,
}

impl Connections {
    pub(crate) fn from_config(
        endpoint: Endpoint,
        mut config: kube::Config,
        offers_http2: bool,
    ) -> Result<Self> {
        let credentials = Credentials::take_from(&mut config);
        let server = server_uri(&endpoint)?;
        let home = Home {
            connection: Connection::new(server, config.clone(), credentials.clone(), offers_http2),
            endpoint,
            config: Some((config, credentials)),
        };
        Ok(Self::new(home, offers_http2))
    }

    pub(crate) fn from_client(client: kube::Client, offers_http2: bool) -> Self {
        let home = Home {
            endpoint: Endpoint::opaque(),
            connection: Connection::ReadyMade(client).into(),
            config: None,
        };
        Self::new(home, offers_http2)
    }

    fn new(home: Home, offers_http2: bool) -> Self {
        Self {
            home,
            configured: Vec::new(),
            others: Mutex::new(LruCache::new(OTHER_SERVERS)),
            allowed_hosts: None,
            offers_http2,
        }
    }

    pub(crate) fn add(&mut self, mut config: kube::Config) -> Result<()> {
        let (endpoint, _) = Endpoint::parse(&config.cluster_url.to_string())?;
        let credentials = Credentials::take_from(&mut config);
        let connection = Connection::new(
            server_uri(&endpoint)?,
            config,
            credentials,
            self.offers_http2,
        );
        self.configured.push((endpoint, connection));
        self.configured
            .sort_by_key(|(endpoint, _)| std::cmp::Reverse(endpoint.url().len()));
        Ok(())
    }

    pub(crate) fn allow_only(&mut self, hosts: Option<Vec<String>>) {
        self.allowed_hosts = hosts;
    }

    /// A sender to the endpoint's server, which adds nothing to a request's path.
    pub(super) async fn sender(&self, endpoint: &Endpoint) -> Result<Sender> {
        let covers = |base: &Endpoint| {
            endpoint
                .url()
                .strip_prefix(base.url())
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let connection = match (
            self.configured.iter().find(|(base, _)| covers(base)),
            &self.home.config,
        ) {
            (Some((_, connection)), _) => connection.clone(),
            _ if self.home.endpoint.server() == endpoint.server() => self.home.connection.clone(),
            (None, Some((config, credentials))) if !endpoint.server().is_empty() => {
                self.other(endpoint, config, credentials)?
            }
            (None, _) => {
                return Err(Error::config(format!(
                    "no credentials for {endpoint}: a kube::Client reveals neither its URL nor its credentials, \
                         so build the client from a kube::Config"
                )));
            }
        };
        connection.sender().await
    }

    fn other(
        &self,
        endpoint: &Endpoint,
        config: &kube::Config,
        credentials: &Arc<Credentials>,
    ) -> Result<Arc<Connection>> {
        let mut others = self.others.lock();
        if let Some(known) = others.get(endpoint.server()) {
            return Ok(known.clone());
        }
        let server = server_uri(endpoint)?;
        check_destination(&server, self.allowed_hosts.as_deref()).map_err(|why| {
            Error::config(format!("will not send credentials to {endpoint}: {why}"))
        })?;
        let (home, mut config) = (server_uri(&self.home.endpoint)?, config.clone());
        // One URL may spell out the port that the other leaves to its scheme.
        if (server.host(), proxy::port(&server)) != (home.host(), proxy::port(&home)) {
            config.tls_server_name = None;
            config.proxy_url = proxy::proxy_from_environment(&server)?;
        }
        let connection = Connection::new(server, config, credentials.clone(), self.offers_http2);
        others.put(endpoint.server().to_owned(), connection.clone());
        Ok(connection)
    }
}

/// Endpoint URLs come from objects on the server, so they are not trusted like a kubeconfig.
fn check_destination(server: &Uri, allowed_hosts: Option<&[String]>) -> Result<(), &'static str> {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    if server.scheme_str() != Some("https") && !proxy::is_loopback(server) {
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
        .map_err(|_| Error::config(format!("{endpoint} is not a valid URL")))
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
