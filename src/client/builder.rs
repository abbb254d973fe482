use super::handle::Client;
use crate::{
    cache::{
        informer::Registry,
        watch::{WatchContext, WatchOptions},
    },
    model::{ClusterName, ClusterScope, Endpoint, Error, Limits, Result},
    routing::{
        discovery::{self, Discovery},
        verbs::Router,
    },
    wire::{
        kubeconfig,
        transport::{Connections, RateLimit, Transport, Warnings, WorkspacePaths},
    },
};
use std::{path::Path, sync::Arc, time::Duration};

/// Part of the stored format: it ends up in `managedFields`.
const FIELD_MANAGER: &str = "kcp-kube";

/// Settings for a [`Client`]. Finish with [`infer`](Self::infer), [`kubeconfig`](Self::kubeconfig),
/// [`config`](Self::config) or [`kube_client`](Self::kube_client).
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
/// # let config = kcp_kube::testing::Kcp::start().await?.config();
/// let client = kcp_kube::Client::builder()
///     .field_manager("widget-controller")
///     .rate_limit(200, 400)
///     .allowed_hosts(["*.kcp.example.com"])
///     .config(config)?;
/// # Ok(()) }
/// ```
///
/// # Credentials
///
/// A user with several credentials sends the first of these: `tokenFile`, `token`, `auth-provider`,
/// `exec`. A client certificate is shown beside any of the first three, and takes the place of
/// `exec`.
///
/// | Credential | When it is renewed |
/// | --- | --- |
/// | `tokenFile` | Every minute, and at once when the server refuses the token. A `token` beside it stands in while the file cannot be read |
/// | `exec` | When its token or certificate has expired or is refused. One run serves all shards and endpoints of a client |
/// | `client-certificate` and `client-key` files | When they change |
/// | `certificate-authority` file | Every minute, with rustls |
/// | `auth-provider: oidc` | When it has expired, with the feature `oidc`. Without it, the `id-token` is sent as it is |
///
/// An exec plugin writes to the program's standard error, and has ten minutes to end. A request may
/// time out while a person logs in; the login goes on, and serves the next request.
///
/// # Other servers
///
/// An endpoint slice or a Shard may name other servers than the kubeconfig's. They get its
/// credentials and its CA if they use https or are on loopback, and
/// [`allowed_hosts`](Self::allowed_hosts) narrows that down.
///
/// `proxy-url` and `tls-server-name` apply only to the host and port of the kubeconfig's `server`.
/// For any other server, and where there is no `proxy-url`, `HTTPS_PROXY`, `HTTP_PROXY` and
/// `NO_PROXY` decide by that server's own name, and loopback is reached directly. To give a shard a
/// proxy, a server name or credentials of its own, use [`endpoint_config`](Self::endpoint_config).
///
/// # Differences from kubectl
///
/// - A kubeconfig that is missing, empty or broken is an error, also in a pod: falling back to the
///   pod's own cluster could send writes to the wrong place. The pod's service account reaches its
///   own cluster without a proxy.
/// - A context that names an unknown user is an error, and so is a `server` without `https://` or
///   `http://`.
/// - Credentials are also sent to a `server` with `http://`.
/// - A refreshed OIDC token is not written back to the file.
/// - A server's own certificate serves as the `certificate-authority` only with rustls, and only
///   directly or through an `http://` proxy.
/// - An `https://` proxy is checked against the kubeconfig's CA and `tls-server-name`, and a SOCKS5
///   proxy gets no login.
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    context: Option<String>,
    field_manager: String,
    timeout: Duration,
    rate_limit: Option<(u32, u32)>,
    limits: Limits,
    watch_options: WatchOptions,
    discovery: discovery::DiscoveryOptions,
    endpoint_configs: Vec<kube::Config>,
    allowed_hosts: Option<Vec<String>>,
    http2: bool,
}

impl Client {
    /// A client with settings other than the defaults.
    pub fn builder() -> ClientBuilder {
        ClientBuilder {
            context: None,
            field_manager: FIELD_MANAGER.to_owned(),
            timeout: Duration::from_secs(30),
            rate_limit: None,
            limits: Limits::default(),
            watch_options: WatchOptions::default(),
            discovery: discovery::DiscoveryOptions::default(),
            endpoint_configs: Vec::new(),
            allowed_hosts: None,
            http2: std::env::var_os("DISABLE_HTTP2").is_none_or(|value| value.is_empty()),
        }
    }

    /// A client from `KUBECONFIG`, else `~/.kube/config`, else the pod's service account.
    pub async fn infer() -> Result<Self> {
        Self::builder().infer().await
    }

    /// A client from the current context of a kubeconfig file.
    pub async fn from_kubeconfig(path: impl AsRef<Path>) -> Result<Self> {
        Self::builder().kubeconfig(path).await
    }

    /// A client from a kube-rs configuration, whose URL may end in `/clusters/<x>`.
    pub fn from_config(config: kube::Config) -> Result<Self> {
        Self::builder().config(config)
    }

    /// A client on top of a kube-rs client; see [`ClientBuilder::kube_client`].
    pub fn from_kube_client(client: kube::Client) -> Result<Self> {
        Self::builder().kube_client(client)
    }
}

impl ClientBuilder {
    /// The kubeconfig context to use instead of the current one, such as kcp's `shard-base`.
    pub fn context(mut self, name: impl Into<String>) -> Self {
        self.context = Some(name.into()).filter(|name| !name.is_empty());
        self
    }

    /// The name under which the server records this program's writes. Default `kcp-kube`.
    pub fn field_manager(mut self, name: impl Into<String>) -> Self {
        self.field_manager = name.into();
        self
    }

    /// The deadline for a request with its retries, for a run of conflicts, and for a pause within
    /// a list. Default 30 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Sends at most `per_second` requests, after a first `burst`. By default there is no limit,
    /// and the server's own throttling is honoured.
    pub fn rate_limit(mut self, per_second: u32, burst: u32) -> Self {
        self.rate_limit = Some((per_second, burst));
        self
    }

    /// Bounds on replies.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// How informers list and watch.
    pub fn watch_options(mut self, options: WatchOptions) -> Self {
        self.watch_options = options;
        self
    }

    /// Entries in the discovery map, one for each workspace and API group written to. Default 65,536.
    pub fn discovery_capacity(mut self, entries: usize) -> Self {
        self.discovery.capacity = entries;
        self
    }

    /// An entry older than half to all of `ttl` is refreshed in the background when next used.
    /// "Not served" and failures are believed for `negative_ttl`. Default 10 min and 2 s.
    pub fn discovery_ttl(mut self, ttl: Duration, negative_ttl: Duration) -> Self {
        (self.discovery.ttl, self.discovery.negative_ttl) = (ttl, negative_ttl);
        self
    }

    /// Discovery fetches under way at once, in all. By default each endpoint has 16 of its own. One
    /// workspace never takes more than half.
    pub fn discovery_concurrency(mut self, fetches: usize) -> Self {
        self.discovery.concurrent_fetches = Some(fetches);
        self
    }

    /// Uses this configuration's credentials and CA for every endpoint at or below its URL, such
    /// as one shard, and its proxy and `tls_server_name` too. Other endpoints get the client's own
    /// credentials and CA, and the proxy that the environment names for them.
    pub fn endpoint_config(mut self, config: kube::Config) -> Self {
        self.endpoint_configs.push(config);
        self
    }

    /// The only hosts, beside the configured servers, that may be sent credentials when a slice or
    /// Shard names them; `*.example.com` covers subdomains. By default any https or loopback host may.
    pub fn allowed_hosts(mut self, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.allowed_hosts = Some(hosts.into_iter().map(Into::into).collect());
        self
    }

    /// Whether to offer HTTP/2 to https servers. Default true, unless `DISABLE_HTTP2` is set, as
    /// for client-go.
    ///
    /// Over HTTP/2, up to 250 watches and requests share a socket, and pings find a dead one within
    /// 15 s. HTTP/1.1 is used with a server that chooses it, without TLS, and behind an https proxy.
    /// There each watch holds a socket, and watches fail, naming the limit, rather than take the
    /// last eighth of `ulimit -n` (64 to 512 files), so that writes still go out.
    ///
    /// kube's `gzip` feature and its `HTTP` spans apply only to HTTP/1.1.
    pub fn http2(mut self, enabled: bool) -> Self {
        self.http2 = enabled;
        self
    }

    /// Builds the client from `KUBECONFIG`, else `~/.kube/config`, else the pod's service account.
    /// A kubeconfig that is there but broken is an error.
    pub async fn infer(self) -> Result<Client> {
        let config = kubeconfig::infer(self.context.clone()).await?;
        self.config(config)
    }

    /// Builds the client from a kubeconfig file.
    pub async fn kubeconfig(self, path: impl AsRef<Path>) -> Result<Client> {
        let config = kubeconfig::load(&[path], self.context.clone()).await?;
        self.config(config)
    }

    /// Builds the client from a kube-rs configuration. Nothing is sent, and no credentials are
    /// loaded, before the first request.
    pub fn config(self, config: kube::Config) -> Result<Client> {
        let url = config.cluster_url.to_string();
        let (endpoint, cluster) = Endpoint::parse(&url)?;
        let ends_in_cluster = url.trim_end_matches('/').rsplit('/').nth(1) == Some("clusters");
        let cluster = cluster.or_else(|| (!ends_in_cluster).then(ClusterName::implicit));
        let connections = Connections::from_config(endpoint.clone(), config, self.http2)?;
        self.build(connections, ClusterScope { endpoint, cluster })
    }

    /// Builds the client on top of a kube-rs client.
    ///
    /// Such a client hides its URL and credentials. So if its URL ends in `/clusters/<x>`, only
    /// [`Source::single`](crate::Source::single) works, and other endpoints need an
    /// [`endpoint_config`](Self::endpoint_config). Make it with `default_retry` off, or kube-rs
    /// repeats writes that may already have taken effect.
    pub fn kube_client(self, client: kube::Client) -> Result<Client> {
        let connections = Connections::from_client(client, self.http2);
        self.build(
            connections,
            ClusterScope::single(Endpoint::opaque(), ClusterName::implicit()),
        )
    }

    fn build(self, mut connections: Connections, home: ClusterScope) -> Result<Client> {
        if self.field_manager.is_empty() || self.field_manager.len() > 128 {
            return Err(Error::config(
                "a field manager's name has 1 to 128 characters",
            ));
        }
        if self
            .rate_limit
            .is_some_and(|(per_second, _)| per_second == 0)
        {
            return Err(Error::config(
                "a rate limit of 0 requests per second would let nothing through",
            ));
        }
        connections.allow_only(self.allowed_hosts);
        self.endpoint_configs
            .into_iter()
            .try_for_each(|config| connections.add(config))?;
        let rate_limit = self
            .rate_limit
            .map(|(per_second, burst)| RateLimit::new(per_second, burst));
        let transport = Arc::new(Transport {
            connections,
            rate_limit,
            limits: self.limits,
            paths: WorkspacePaths::default(),
            warnings: Warnings::default(),
            timeout: self.timeout,
        });
        let discovery = Discovery::new(transport.clone(), self.discovery);
        let scope = ClusterScope::wildcard(home.endpoint.clone());
        let router = Router::new(
            transport.clone(),
            discovery.clone(),
            self.field_manager,
            home,
        );
        let context = WatchContext {
            transport,
            discovery,
            router: router.into(),
            options: self.watch_options,
        };
        Ok(Client::new(Registry::for_scope(context, scope)))
    }
}

debug_summary!(ClientBuilder);
