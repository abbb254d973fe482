//! Which proxy the environment names for a server, by Go's rules.

use crate::model::{Error, Result};
use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use std::net::IpAddr;

pub(crate) fn proxy_from_environment(server: &Uri) -> Result<Option<Uri>> {
    choose(server, |name| std::env::var(name).ok())
}

pub(super) fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

pub(super) fn port(server: &Uri) -> u16 {
    let default = if server.scheme_str() == Some("http") {
        80
    } else {
        443
    };
    server.port_u16().unwrap_or(default)
}

fn choose(server: &Uri, environment: impl Fn(&str) -> Option<String>) -> Result<Option<Uri>> {
    let variable = |name: &str| {
        let values = [environment(name), environment(&name.to_ascii_lowercase())];
        values.into_iter().flatten().find(|value| !value.is_empty())
    };
    let name = if server.scheme_str() == Some("http") {
        "HTTP_PROXY"
    } else {
        "HTTPS_PROXY"
    };
    let exceptions = variable("NO_PROXY").unwrap_or_default();
    let is_direct = is_loopback(server)
        || exceptions
            .split(',')
            .any(|entry| covers(entry.trim(), server));
    let Some(proxy) = variable(name).filter(|_| !is_direct) else {
        return Ok(None);
    };
    let scheme = if proxy.contains("://") { "" } else { "http://" };
    // The URL is not quoted: it may hold a password.
    let malformed = |_| Error::config(format!("{name} is not a valid URL"));
    format!("{scheme}{proxy}")
        .parse()
        .map(Some)
        .map_err(malformed)
}

/// hyper-util matches domains and networks. Ports, `*` and a leading dot are Go's own.
fn covers(entry: &str, server: &Uri) -> bool {
    let host = match entry.rsplit_once(':') {
        Some((host, wanted)) if !host.contains(':') || host.ends_with(']') => {
            if wanted.parse() != Ok(port(server)) {
                return false;
            }
            host
        }
        _ => entry,
    };
    let pattern = host.trim_matches(['[', ']']).trim_start_matches('*');
    let is_parent = pattern
        .strip_prefix('.')
        .is_some_and(|domain| Some(domain) == server.host());
    let matcher = Matcher::builder().all("proxy").no(pattern).build();
    entry == "*" || (!is_parent && matcher.intercept(server).is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_server_gets_its_own_answer() {
        let environment = |name: &str| match name {
            "HTTPS_PROXY" => Some(String::new()),
            "https_proxy" => Some("me:secret@proxy.example:3128".to_owned()),
            "NO_PROXY" => {
                Some("a.example, *.b.example,c.example:6443,10.0.0.0/8,fd00::1,1/x,".to_owned())
            }
            _ => None,
        };
        for (server, is_proxied) in [
            ("https://kcp.example", true),
            ("http://kcp.example", false),
            ("https://localhost:6443", false),
            ("https://[::1]", false),
            ("https://a.example", false),
            ("https://shard.a.example", false),
            ("https://nota.example", true),
            ("https://b.example", true),
            ("https://shard.b.example", false),
            ("https://c.example:6443", false),
            ("https://c.example", true),
            ("https://10.1.2.3", false),
            ("https://[fd00::1]:6443", false),
        ] {
            let proxy = choose(&server.parse().unwrap(), environment).unwrap();
            let expected =
                is_proxied.then(|| Uri::from_static("http://me:secret@proxy.example:3128"));
            assert_eq!(proxy, expected, "{server}");
        }
        assert!(covers("*", &Uri::from_static("https://10.1.2.3")));
    }
}
