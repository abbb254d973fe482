//! What a request asks for, read from its method, URL and headers.

use std::collections::HashMap;

use bytes::Bytes;
use http::{HeaderMap, Method, header};
use percent_encoding::percent_decode_str;

use crate::testing::state::definition::GroupResource;
use crate::testing::state::tenancy::Hook;

/// What a request does, in Kubernetes' terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verb {
    /// GET of one object.
    Get,
    /// GET of a collection.
    List,
    /// GET of a collection with `watch=true`, streaming lists included.
    Watch,
    /// POST.
    Create,
    /// PUT.
    Update,
    /// PATCH, server-side apply included.
    Patch,
    /// DELETE of one object.
    Delete,
    /// DELETE of a collection.
    DeleteCollection,
    /// GET of `/api`, `/apis`, a group or a group version.
    Discovery,
    /// Anything else, such as `/version`.
    Other,
}

impl Verb {
    pub(super) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub(super) fn reads_collection(self) -> bool {
        matches!(self, Self::List | Self::Watch)
    }
}

/// Empty strings stand for the segments that the URL lacks.
#[derive(Clone)]
pub(super) struct Address {
    pub(super) resource: GroupResource,
    pub(super) version: String,
    pub(super) identity: Option<String>,
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) subresource: String,
}

pub(super) enum Target {
    Resource(Address),
    /// `/apis`
    Groups,
    /// `/api` for the empty group, else `/apis/<group>`.
    Group(String),
    GroupVersion(String, String),
    Other(Vec<String>),
}

pub(super) struct Request {
    pub(super) method: Method,
    pub(super) path: String,
    pub(super) query: String,
    parameters: HashMap<String, String>,
    headers: HeaderMap,
    pub(super) body: Bytes,
    /// The segments between `/services` and `/clusters`.
    pub(super) service: Option<Vec<String>>,
    /// A name, a path or `*`, as the URL has it.
    pub(super) cluster: Option<String>,
    pub(super) target: Target,
    pub(super) verb: Verb,
    /// It came to a strict server, whose refusals have kcp's wording.
    pub(super) strict: bool,
}

impl Request {
    pub(super) fn new(head: http::request::Parts, body: Bytes, strict: bool) -> Self {
        // As on a real server, `%2F` separates segments like any other slash.
        let decoded = percent_decode_str(head.uri.path()).decode_utf8_lossy();
        let segments: Vec<_> = decoded.trim_matches('/').split('/').collect();
        let (service, rest) = match segments.as_slice() {
            ["services", rest @ ..] => {
                let is_hook = rest.first().is_some_and(|s| Hook::of_service(s).is_some());
                let (service, rest) = rest.split_at(rest.len().min(if is_hook { 2 } else { 3 }));
                (Some(service.iter().map(|&s| s.into()).collect()), rest)
            }
            all => (None, all),
        };
        let (cluster, rest) = match rest {
            ["clusters", cluster, rest @ ..] => (Some((*cluster).into()), rest),
            rest => (None, rest),
        };
        let query = head.uri.query().unwrap_or_default();
        let mut request = Self {
            path: head.uri.path().into(),
            query: query.into(),
            parameters: form_urlencoded::parse(query.as_bytes())
                .into_owned()
                .collect(),
            target: Target::parse(rest),
            verb: Verb::Other,
            method: head.method,
            headers: head.headers,
            body,
            service,
            cluster,
            strict,
        };
        request.verb = request.find_verb();
        request
    }

    fn find_verb(&self) -> Verb {
        match (&self.target, self.method.as_str()) {
            (Target::Resource(address), method) => match (method, address.name.is_empty()) {
                ("GET", true) if self.flag("watch") == Some(true) => Verb::Watch,
                ("GET", true) => Verb::List,
                ("GET", false) => Verb::Get,
                ("POST", _) => Verb::Create,
                ("PUT", _) => Verb::Update,
                ("PATCH", _) => Verb::Patch,
                ("DELETE", true) => Verb::DeleteCollection,
                ("DELETE", false) => Verb::Delete,
                _ => Verb::Other,
            },
            (Target::Groups | Target::Group(_) | Target::GroupVersion(..), "GET") => {
                Verb::Discovery
            }
            _ => Verb::Other,
        }
    }

    /// A query parameter, or `""`.
    pub(super) fn parameter(&self, name: &str) -> &str {
        self.parameters.get(name).map_or("", String::as_str)
    }

    pub(super) fn flag(&self, name: &str) -> Option<bool> {
        self.parameters
            .get(name)
            .map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    /// The first line of a header, or `""`.
    pub(super) fn header(&self, name: header::HeaderName) -> &str {
        self.headers
            .get(name)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default()
    }

    pub(super) fn media_type(&self) -> &str {
        self.header(header::CONTENT_TYPE)
            .split(';')
            .next()
            .unwrap_or_default()
            .trim()
    }

    pub(super) fn address(&self) -> Option<&Address> {
        match &self.target {
            Target::Resource(address) => Some(address),
            _ => None,
        }
    }

    pub(super) fn group(&self) -> Option<&str> {
        match &self.target {
            Target::Resource(address) => Some(&address.resource.group),
            Target::Group(group) | Target::GroupVersion(group, _) => Some(group),
            _ => None,
        }
    }
}

impl Target {
    fn parse(segments: &[&str]) -> Self {
        let other = || Self::Other(segments.iter().map(|&s| s.into()).collect());
        let (group, version, rest) = match *segments {
            _ if segments.contains(&"") => return other(),
            ["apis"] => return Self::Groups,
            ["api"] => return Self::Group(String::new()),
            ["apis", group] => return Self::Group(group.into()),
            ["api", version, ref rest @ ..] => ("", version, rest),
            ["apis", group, version, ref rest @ ..] => (group, version, rest),
            _ => return other(),
        };
        let (namespace, rest) = match *rest {
            ["namespaces", _, "status" | "finalize"] => ("", rest),
            ["namespaces", namespace, _, ..] => (namespace, &rest[2..]),
            _ => ("", rest),
        };
        let Some((resource, rest)) = rest.split_first() else {
            return Self::GroupVersion(group.into(), version.into());
        };
        let (plural, identity) = resource
            .split_once(':')
            .map_or((*resource, None), |(p, i)| (p, Some(i.into())));
        Self::Resource(Address {
            resource: GroupResource::new(group, plural),
            version: version.into(),
            identity,
            namespace: namespace.into(),
            name: rest.first().copied().unwrap_or_default().into(),
            subresource: rest.get(1..).unwrap_or_default().join("/"),
        })
    }
}
