use super::{cluster::ClusterName, resource::Resource};
use crate::model::{Error, ErrorKind, Result};
use std::{fmt, sync::Arc};

/// A base URL under which `/clusters/<name>` is served: a shard, a front proxy or a virtual
/// workspace. A plain Kubernetes cluster is an endpoint too.
///
/// Every object remembers the endpoint that it was seen through, and writes go back that way.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Endpoint(Arc<Inner>);

#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Inner {
    url: Box<str>,
    prefix_start: usize,
    kind: EndpointKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum EndpointKind {
    /// A shard, a front proxy or a plain cluster.
    Server,
    /// An APIExport's virtual workspace, which serves the same APIs to every cluster.
    Export,
    /// Any other virtual workspace.
    Virtual,
}

impl Endpoint {
    /// Wherever a `kube::Client` points, which it does not reveal.
    pub(crate) fn opaque() -> Self {
        Self::new("", "")
    }

    fn new(server: &str, prefix: &str) -> Self {
        let segments: Vec<&str> = prefix.split('/').collect();
        let kind = match segments.as_slice() {
            [.., "services", "apiexport", _, _] => EndpointKind::Export,
            other if other.contains(&"services") => EndpointKind::Virtual,
            _ => EndpointKind::Server,
        };
        let url = format!("{server}{prefix}").into();
        Self(Arc::new(Inner {
            url,
            prefix_start: server.len(),
            kind,
        }))
    }

    /// Splits a URL into its endpoint and, unless it is `*`, the cluster that it ends in.
    pub(crate) fn parse(url: &str) -> Result<(Self, Option<ClusterName>)> {
        // The URL is not quoted: it may hold a password.
        let refuse = |why: &str| Error::new(ErrorKind::Config, format!("a server URL {why}"));
        let uri: http::Uri = url.parse().map_err(|_| refuse("is malformed"))?;
        let (Some(scheme @ ("http" | "https")), Some(authority)) =
            (uri.scheme_str(), uri.authority())
        else {
            return Err(refuse("must start with https:// or http://"));
        };
        if authority.as_str().contains('@') || uri.query().is_some() || url.contains('#') {
            return Err(refuse("may not have a user, a query or a fragment"));
        }
        let path = uri.path().trim_end_matches('/');
        let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
        if decoded
            .split('/')
            .any(|segment| matches!(segment, "." | ".."))
        {
            return Err(refuse("may not have \".\" or \"..\" in its path"));
        }
        let server = format!("{scheme}://{}", authority.as_str().to_ascii_lowercase());
        let suffix = path
            .rsplit_once("/clusters/")
            .filter(|(_, last)| !last.contains('/'));
        let Some((prefix, last)) = suffix else {
            return Ok((Self::new(&server, path), None));
        };
        let cluster = match &*percent_encoding::percent_decode_str(last).decode_utf8_lossy() {
            "*" => None,
            name => Some(ClusterName::from_server(name).map_err(|error| {
                error
                    .with_kind(ErrorKind::Config)
                    .context("the server URL's last segment")
            })?),
        };
        Ok((Self::new(&server, prefix.trim_end_matches('/')), cluster))
    }

    /// The URL, without `/clusters/<x>`. Empty for a client made from a `kube::Client`.
    pub fn url(&self) -> &str {
        &self.0.url
    }

    /// Whether this is a virtual workspace, which shows only a part of each workspace.
    pub fn is_virtual_workspace(&self) -> bool {
        self.kind() != EndpointKind::Server
    }

    /// Scheme, host and port.
    pub(crate) fn server(&self) -> &str {
        &self.0.url[..self.0.prefix_start]
    }

    pub(crate) fn prefix(&self) -> &str {
        &self.0.url[self.0.prefix_start..]
    }

    pub(crate) fn kind(&self) -> EndpointKind {
        self.0.kind
    }

    /// Whether requests for `resource` are passed on to the workspace as they are, although
    /// discovery does not list it. An initializer's and a terminator's URL do that for all content.
    pub(crate) fn proxies(&self, resource: &Resource) -> bool {
        self.is_lifecycle()
            && (resource.group(), resource.plural()) != ("core.kcp.io", "logicalclusters")
    }

    /// Whether this is an initializer's or a terminator's URL.
    pub(crate) fn is_lifecycle(&self) -> bool {
        let mut segments = self.prefix().rsplit('/');
        self.kind() == EndpointKind::Virtual
            && matches!(
                segments.nth(1),
                Some("initializingworkspaces" | "terminatingworkspaces")
            )
    }

    /// The cluster and name of the APIExport whose virtual workspace this is.
    pub fn export(&self) -> Option<(&str, &str)> {
        let mut segments = self.prefix().rsplit('/');
        let (name, cluster) = (segments.next()?, segments.next()?);
        (self.kind() == EndpointKind::Export).then_some((cluster, name))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if self.url().is_empty() {
            "the server"
        } else {
            self.url()
        })
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_off_the_cluster() {
        for (url, endpoint, cluster) in [
            ("https://h:1", "https://h:1", None),
            ("https://H:1/", "https://h:1", None),
            ("https://h/clusters/root:a/", "https://h", Some("root:a")),
            ("https://h/clusters/root%3Aa", "https://h", Some("root:a")),
            ("https://h/kcp/clusters/%2A", "https://h/kcp", None),
            (
                "https://h/k8s/clusters/c-1/clusters/x",
                "https://h/k8s/clusters/c-1",
                Some("x"),
            ),
        ] {
            let parsed = Endpoint::parse(url).unwrap();
            assert_eq!(parsed.0.url(), endpoint);
            assert_eq!(parsed.1.as_ref().map(ClusterName::as_str), cluster);
        }
    }

    #[test]
    fn recognises_an_export() {
        let (endpoint, _) =
            Endpoint::parse("https://h/services/apiexport/abc/w/clusters/*").unwrap();
        assert_eq!(endpoint.export(), Some(("abc", "w")));
    }

    #[test]
    fn refuses_urls_that_could_lead_elsewhere() {
        for url in [
            "h:1",
            "ftp://h",
            "https://u:hunter2@h",
            "https://h/a?b",
            "https://h/a/../b",
            "https://h/%2e%2e/b",
            "https://h/clusters/A",
        ] {
            let error = Endpoint::parse(url).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Config, "{url}");
            assert!(!error.to_string().contains("hunter2"));
        }
    }
}
