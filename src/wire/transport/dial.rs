//! Opens TCP connections to one server, directly or through its proxy.

use crate::model::BoxError;
use http::Uri;
use hyper_util::{
    client::{
        legacy::connect::{
            HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
        proxy::matcher::Matcher,
    },
    rt::TokioIo,
};
use tokio::net::TcpStream;
use tower::{ServiceExt, util::BoxCloneSyncService};

pub(super) type Dialer = BoxCloneSyncService<Uri, TokioIo<TcpStream>, BoxError>;

/// `None` behind a proxy that is itself reached over TLS. Only kube's own client goes there.
pub(super) fn dialer(config: &kube::Config) -> Option<Dialer> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    let Some(proxy) = config.proxy_url.clone() else {
        return Some(Dialer::new(tcp.map_err(BoxError::from)));
    };
    match proxy.scheme_str()? {
        "socks5" | "socks5h" => Some(Dialer::new(
            SocksV5::new(proxy, tcp).map_err(BoxError::from),
        )),
        "http" => {
            let matcher = Matcher::builder().all(proxy.to_string()).build();
            let intercept = matcher.intercept(&config.cluster_url);
            let login = intercept.and_then(|proxy| proxy.basic_auth().cloned());
            let tunnel = login
                .into_iter()
                .fold(Tunnel::new(proxy, tcp), Tunnel::with_auth);
            Some(Dialer::new(tunnel.map_err(BoxError::from)))
        }
        _ => None,
    }
}
