//! Builds requests. Every part of a path is a validated name or is escaped here.

use crate::model::{
    ClusterName, ClusterScope, Endpoint, EndpointKind, Error, Resource, Result, syntax,
};
use bytes::Bytes;
use http::{Method, header};

pub(crate) const JSON: &str = "application/json";

/// Whether a request may be sent again when it is unknown if it took effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Repeat {
    /// Twice is as good as once.
    Safe,
    /// A resourceVersion stops a second effect, but then hides whether there was a first.
    Guarded,
    Never,
}

#[derive(Clone)]
pub(crate) struct Request {
    pub(super) endpoint: Endpoint,
    /// `None` for a wildcard.
    pub(super) cluster: Option<ClusterName>,
    /// `None` for discovery.
    pub(super) resource: Option<Resource>,
    pub(crate) method: Method,
    pub(super) repeat: Repeat,
    pub(super) on_shard_wildcard: bool,
    pub(super) is_throttled: bool,
    path: String,
    query: Vec<(&'static str, String)>,
    accept: &'static str,
    body: Option<(&'static str, Bytes)>,
    uncompressed: bool,
}

/// The path under which `scope` serves `/api` and `/apis`.
pub(super) fn scope_path(scope: &ClusterScope) -> Result<String> {
    let prefix = scope.endpoint.prefix();
    match &scope.cluster {
        None => Ok(format!("{prefix}/clusters/*")),
        Some(cluster) if cluster.is_implicit() => Ok(prefix.to_owned()),
        Some(cluster) if cluster.is_path() && scope.endpoint.kind() != EndpointKind::Server => {
            Err(Error::invalid(format!(
                "a virtual workspace takes a cluster's name, not the path {cluster}"
            )))
        }
        Some(cluster) => Ok(format!("{prefix}/clusters/{cluster}")),
    }
}

impl Request {
    fn at(endpoint: &Endpoint, path: String) -> Self {
        Self {
            endpoint: endpoint.clone(),
            cluster: None,
            resource: None,
            method: Method::GET,
            repeat: Repeat::Safe,
            on_shard_wildcard: false,
            is_throttled: true,
            path,
            query: Vec::new(),
            accept: JSON,
            body: None,
            uncompressed: false,
        }
    }

    fn get(scope: &ClusterScope, tail: &str) -> Result<Self> {
        Ok(Self {
            cluster: scope.cluster.clone(),
            on_shard_wildcard: scope.is_shard_wildcard(),
            ..Self::at(&scope.endpoint, scope_path(scope)? + tail)
        })
    }

    /// Whether the server behind `endpoint` has finished starting.
    pub(crate) fn readyz(endpoint: &Endpoint) -> Request {
        let prefix = endpoint.prefix();
        let root = prefix
            .split_once("/services/")
            .map_or(prefix, |(root, _)| root);
        Self::at(endpoint, format!("{root}/readyz"))
            .accept("*/*")
            .unthrottled()
    }

    /// The list of API groups.
    pub(crate) fn groups(scope: &ClusterScope) -> Result<Self> {
        Self::get(scope, "/apis")
    }

    /// A group's discovery document, or that of one of its versions.
    pub(crate) fn discovery(
        scope: &ClusterScope,
        group: &str,
        version: Option<&str>,
    ) -> Result<Self> {
        let mut tail = match group {
            "" => "/api".to_owned(),
            _ if syntax::is_dns_subdomain(group) => format!("/apis/{group}"),
            _ => {
                return Err(Error::invalid(format!(
                    "{group:?} is not a valid API group"
                )));
            }
        };
        if let Some(version) = version {
            tail = format!("{tail}/{}", syntax::dns_label("API version", version)?);
        }
        Self::get(scope, &tail)
    }

    pub(crate) fn collection(
        scope: &ClusterScope,
        resource: &Resource,
        version: &str,
        namespace: Option<&str>,
    ) -> Result<Self> {
        let mut request = Self::discovery(scope, resource.group(), Some(version))?;
        if let Some(namespace) = namespace {
            request = request
                .push("namespaces")
                .push(syntax::dns_label("namespace", namespace)?);
        }
        request = request.push(resource.plural());
        // An export's virtual workspace appends the identity itself.
        if let Some(identity) = resource
            .identity()
            .filter(|_| scope.endpoint.kind() != EndpointKind::Export)
        {
            request.path = format!("{}:{identity}", request.path);
        }
        request.resource = Some(resource.clone());
        Ok(request)
    }

    /// The collection of a resource that names its version, in all namespaces.
    pub(crate) fn of(scope: &ClusterScope, resource: &Resource) -> Result<Self> {
        Self::collection(
            scope,
            resource,
            resource.version().unwrap_or_default(),
            None,
        )
    }

    /// Narrows a collection to one object, or to a subresource of it.
    pub(crate) fn named(self, name: &str, subresource: Option<&str>) -> Result<Self> {
        let request = self.push(&syntax::path_segment(name)?.to_string());
        Ok(match subresource {
            Some(subresource) => request.push(syntax::dns_label("subresource", subresource)?),
            None => request,
        })
    }

    fn push(mut self, segment: &str) -> Self {
        self.path.push('/');
        self.path.push_str(segment);
        self
    }

    /// Adds a query parameter, unless its value is empty.
    pub(crate) fn param(mut self, key: &'static str, value: impl ToString) -> Self {
        let value = value.to_string();
        if !value.is_empty() {
            self.query.push((key, value));
        }
        self
    }

    pub(crate) fn accept(mut self, accept: &'static str) -> Self {
        self.accept = accept;
        self
    }

    /// For watches: with kube's `gzip` feature, only a stream's first gzip member is decoded.
    pub(crate) fn uncompressed(mut self) -> Self {
        self.uncompressed = true;
        self
    }

    /// Exempts it from the client's rate limit.
    pub(crate) fn unthrottled(mut self) -> Self {
        self.is_throttled = false;
        self
    }

    pub(crate) fn write(
        mut self,
        method: Method,
        content_type: &'static str,
        body: &serde_json::Value,
        repeat: Repeat,
    ) -> Self {
        self.method = method;
        self.body = Some((content_type, body.to_string().into()));
        self.repeat = repeat;
        self
    }

    /// Whether a server's message could quote Secret data.
    pub(super) fn is_about_secrets(&self) -> bool {
        self.resource.as_ref().is_some_and(Resource::holds_secrets)
    }

    /// The body that was sent; null if there is none.
    pub(super) fn json(&self) -> serde_json::Value {
        let body = self
            .body
            .as_ref()
            .map(|(_, body)| serde_json::from_slice(body));
        body.and_then(Result::ok).unwrap_or_default()
    }

    pub(super) fn field_manager(&self) -> Option<&str> {
        let found = self.query.iter().find(|(key, _)| *key == "fieldManager");
        found.map(|(_, manager)| manager.as_str())
    }

    pub(super) fn to_http(&self) -> Result<http::Request<kube::client::Body>> {
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(&self.query)
            .finish();
        let separator = if query.is_empty() { "" } else { "?" };
        let mut request = http::Request::builder()
            .method(self.method.clone())
            .uri(format!("{}{separator}{query}", self.path))
            .header(header::ACCEPT, self.accept);
        if self.uncompressed {
            request = request.header(header::ACCEPT_ENCODING, "identity");
        }
        let request = match &self.body {
            Some((content_type, body)) => request
                .header(header::CONTENT_TYPE, *content_type)
                .body(body.clone().into()),
            None => request.body(kube::client::Body::empty()),
        };
        request.map_err(|error| Error::invalid(format!("cannot build the request: {error}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uri(url: &str, resource: &str, namespace: Option<&str>) -> Result<String> {
        let (endpoint, cluster) = Endpoint::parse(url)?;
        let request = Request::collection(
            &ClusterScope { endpoint, cluster },
            &resource.parse()?,
            "v1",
            namespace,
        )?;
        Ok(request
            .param("labelSelector", "a=b&c")
            .to_http()?
            .uri()
            .to_string())
    }

    #[test]
    fn paths() {
        assert_eq!(
            uri(
                "https://h/kcp/clusters/root:a",
                "widgets:ab.example.io",
                Some("n")
            )
            .unwrap(),
            "/kcp/clusters/root:a/apis/example.io/v1/namespaces/n/widgets:ab?labelSelector=a%3Db%26c"
        );
        assert_eq!(
            uri("https://h/services/apiexport/c/e", "secrets:ab", None).unwrap(),
            "/services/apiexport/c/e/clusters/*/api/v1/secrets?labelSelector=a%3Db%26c"
        );
        assert!(
            uri(
                "https://h/services/apiexport/c/e/clusters/root:a",
                "secrets",
                None
            )
            .is_err()
        );
        assert!(uri("https://h", "secrets", Some("../x")).is_err());
    }
}
