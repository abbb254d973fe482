//! From an object and its workspace's discovery to the real GVR. A pure decision.

use crate::{
    model::{Error, ErrorKind, Resource, Result, syntax},
    routing::discovery::{CachedGroup, Freshness, ServedApi},
};

/// Where requests for an object go, and why.
///
/// One informer shows objects from workspaces that serve a resource at different versions, and a
/// request at the informer's version would get 404 in some of them. So each request goes to the
/// object's own workspace, through the endpoint that it was seen through, at a version that this
/// workspace serves.
///
/// # Which version
///
/// Group and resource always come from the informer, or from the caller of `adopt`. The version
/// comes from the annotation `kcp.io/original-api-version`, checked against the workspace's
/// discovery. Tenants can write that annotation, so it may choose among the served versions and
/// nothing else.
///
/// | Annotation | The workspace | The request goes to | `RouteReason` |
/// | --- | --- | --- | --- |
/// | names a version | serves it | that version | `Annotation` |
/// | names a version | has retired it | its preferred version | `Retired` |
/// | absent or empty, or from a virtual workspace | serves several versions | for a delete or a metadata edit, its [storage version](#the-storage-version) | `Storage`, where that differs from the rows below |
/// | absent or empty | serves the informer's version | that version | `Informer` |
/// | absent or empty | does not | its preferred version | `Preferred` |
/// | malformed, or of another group | | as if absent; logged and counted | |
/// | any | does not serve the resource | nowhere: the error `NotServed` | |
/// | any | refuses discovery, or it is down | the last known route | `LastKnown` |
/// | any | the same, and none is known | the annotation's version, else the informer's | `Assumed` |
///
/// An initializer's or a terminator's URL has no discovery for a workspace's content, so there the
/// route is always `Assumed`; name the version of a resource that is not at `v1`.
///
/// Deletes and metadata edits need no schema. An untyped update is told the version. Patches,
/// applies, typed calls and `.versions([..])` say which versions they were written for, and get one
/// of those (`Requested`) or the error `VersionNotServed`.
///
/// # The storage version
///
/// Without a conversion webhook, a write keeps only the fields that three versions all have: the
/// one that the object is stored at, the one in the URL, and the storage version. That holds for a
/// label edit too, and for a delete that a finalizer holds, and the server gives no warning. On a
/// shard, the annotation names the stored version. Elsewhere metadata edits and deletes go to the
/// storage version, which the client learns in this order:
///
/// 1. The binding's `storageVersions`, if that has one entry.
/// 2. The APIResourceSchema that the binding names, in the export's workspace. A provider needs
///    `get` on it.
/// 3. The workspace's CRD.
///
/// The answer is kept for 10 s, and is used only for objects that were written before it. An API
/// with one version costs no extra request. If the definition cannot be read, the other rules apply
/// and the client warns once for each resource.
///
/// **No route saves an object that is still stored at an earlier storage version.** Any write to
/// it, also a tenant's own, drops the fields that the new storage version lacks. Keep the old
/// fields in the new version, or serve a conversion webhook. Updates and patches go to the version
/// that they were written for, and lose what that version lacks.
///
/// # The discovery map
///
/// Discovery is cached in an LRU map by endpoint, workspace and API group; all consumers behind an
/// APIExport's virtual workspace share one entry. With a warm entry, a delete, patch or metadata
/// edit is one request. Any number of concurrent misses share one fetch. A full map turns away
/// every third new entry, so that a round over slightly more workspaces than it holds still mostly
/// hits. [`ClientBuilder`](crate::ClientBuilder::discovery_capacity) has its settings, and
/// [`Client::discovery_stats`](crate::Client::discovery_stats) its counters.
///
/// A 404 that does not name the object means a stale route: the client discovers again, retries
/// once, and then reports `NotServed`. It never takes such a 404 for a deletion.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    api: ServedApi,
    reason: RouteReason,
    /// Whether discovery lists no other version, or none at all.
    is_only_version: bool,
}

/// The rule that chose a [`Route`]'s version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RouteReason {
    /// `kcp.io/original-api-version` names it, and the workspace serves it.
    Annotation,
    /// The annotation names a version that the workspace does not serve; this is its preferred one.
    Retired,
    /// There is no usable annotation, and the workspace serves the informer's version.
    Informer,
    /// There is no usable annotation, and this is the workspace's preferred version.
    Preferred,
    /// The caller cannot handle the version that the other rules chose, and named this one.
    Requested,
    /// Discovery is refused or down; its last answer chose this.
    LastKnown,
    /// Discovery is refused or down and has no useful last answer, or does not cover the resource.
    /// This is the annotation's version, or else the informer's.
    Assumed,
    /// For a delete or a metadata edit without a telling annotation: the workspace stores objects
    /// at this version, and the other rules chose one that could prune fields.
    Storage,
}

impl RouteReason {
    /// A short name in snake case, as in metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Annotation => "annotation",
            Self::Retired => "retired",
            Self::Informer => "informer",
            Self::Preferred => "preferred",
            Self::Requested => "requested",
            Self::LastKnown => "last_known",
            Self::Assumed => "assumed",
            Self::Storage => "storage",
        }
    }
}

impl Route {
    pub(crate) fn is_only_version(&self) -> bool {
        self.is_only_version
    }

    pub(crate) fn because(self, reason: RouteReason) -> Self {
        Self { reason, ..self }
    }

    /// Group, version and plural.
    pub fn resource(&self) -> &Resource {
        self.api.resource()
    }

    /// The version alone, such as `v2`.
    pub fn version(&self) -> &str {
        self.api.version()
    }

    /// The `apiVersion`, such as `example.io/v2`.
    pub fn api_version(&self) -> String {
        self.api.api_version()
    }

    /// The kind, unless the route is [assumed](RouteReason::Assumed).
    pub fn kind(&self) -> Option<&str> {
        Some(self.api.kind()).filter(|kind| !kind.is_empty())
    }

    /// Whether the resource is namespaced in this workspace.
    pub fn is_namespaced(&self) -> bool {
        self.api.is_namespaced()
    }

    /// The rule that chose the version.
    pub fn reason(&self) -> RouteReason {
        self.reason
    }
}

/// What `kcp.io/original-api-version` says. Tenants can write it, so it may only pick a version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Annotation<'a> {
    Absent,
    Version(&'a str),
    /// Malformed, or of another group.
    Ignored,
}

impl<'a> Annotation<'a> {
    #[inline]
    pub(crate) fn read(value: Option<&'a str>, group: &str) -> Self {
        let Some(value) = value.filter(|value| !value.is_empty()) else {
            return Self::Absent;
        };
        let version = match group {
            "" => Some(value),
            _ => value
                .strip_prefix(group)
                .and_then(|rest| rest.strip_prefix('/')),
        };
        version
            .filter(|version| syntax::is_dns_label(version))
            .map_or(Self::Ignored, Self::Version)
    }

    fn version(self) -> Option<&'a str> {
        match self {
            Self::Version(version) => Some(version),
            Self::Absent | Self::Ignored => None,
        }
    }
}

/// Everything but discovery that a route depends on.
#[derive(Clone, Copy, Debug, Hash)]
pub(crate) struct RouteQuery<'a> {
    /// With the informer's version, if there is one.
    pub(crate) resource: &'a Resource,
    pub(crate) annotation: Annotation<'a>,
    /// Whether the object has a namespace; `None` for a list, which suits either scope.
    pub(crate) namespaced: Option<bool>,
    /// The versions that the caller can handle, best first; empty for any.
    pub(crate) accepted_versions: &'a [String],
}

impl RouteQuery<'_> {
    #[inline]
    pub(crate) fn decide(&self, cached: &CachedGroup) -> (Result<Route>, Freshness) {
        let (route, freshness) = self.among(cached.versions(self.resource.plural()));
        match (&cached.failure, route) {
            (None, route) => (route, freshness),
            (Some(_), Ok(route)) => (Ok(route.because(RouteReason::LastKnown)), freshness),
            (Some(failure), Err(_)) => match self.assume(failure) {
                Ok(route) => (Ok(route), Freshness::Fallback),
                refused => (refused, Freshness::Negative),
            },
        }
    }

    fn can_handle(&self, version: &str) -> bool {
        let accepted = self.accepted_versions;
        accepted.is_empty() || accepted.iter().any(|it| it == version)
    }

    #[inline]
    fn among(&self, served: &[ServedApi]) -> (Result<Route>, Freshness) {
        let refuse = |kind, message: String| (Err(Error::new(kind, message)), Freshness::Negative);
        let at = |version: &str| served.iter().find(|api| api.version() == version);
        let route = |api: &ServedApi, reason| Route {
            api: api.clone(),
            reason,
            is_only_version: served.len() == 1,
        };
        let Some(preferred) = served.first() else {
            return refuse(
                ErrorKind::NotServed,
                "the workspace does not serve this resource".into(),
            );
        };
        let (api, reason) = match self.annotation.version() {
            Some(version) => at(version).map_or((preferred, RouteReason::Retired), |api| {
                (api, RouteReason::Annotation)
            }),
            None => (self.resource.version().and_then(at))
                .map_or((preferred, RouteReason::Preferred), |api| {
                    (api, RouteReason::Informer)
                }),
        };
        let freshness = if reason == RouteReason::Retired {
            Freshness::Fallback
        } else {
            Freshness::Full
        };
        if self
            .namespaced
            .is_some_and(|namespaced| namespaced != api.is_namespaced())
        {
            let mismatch = if api.is_namespaced() {
                "is namespaced in this workspace, but the object has no namespace"
            } else {
                "is cluster-scoped in this workspace, but the object has a namespace"
            };
            return refuse(ErrorKind::NotServed, format!("the resource {mismatch}"));
        }
        if self.can_handle(api.version()) {
            return (Ok(route(api, reason)), freshness);
        }
        if let Some(api) = self.accepted_versions.iter().find_map(|it| at(it)) {
            return (Ok(route(api, RouteReason::Requested)), freshness);
        }
        let wanted = self.accepted_versions.join(" or ");
        let served = Vec::from_iter(served.iter().map(ServedApi::version)).join(", ");
        let message =
            format!("the request is for {wanted}, but the workspace serves only {served}");
        refuse(ErrorKind::VersionNotServed, message)
    }

    #[cold]
    fn assume(&self, failure: &Error) -> Result<Route> {
        self.assume_at(self.named_version().ok_or_else(|| failure.clone())?)
    }

    /// The route where there is no discovery to ask.
    pub(crate) fn guess(&self) -> Result<Route> {
        self.assume_at(self.named_version().unwrap_or("v1"))
    }

    fn named_version(&self) -> Option<&str> {
        let observed = self.annotation.version().or(self.resource.version());
        observed
            .filter(|version| self.can_handle(version))
            .or(self.accepted_versions.first().map(String::as_str))
    }

    fn assume_at(&self, version: &str) -> Result<Route> {
        let resource = self.resource.group_resource().with_version(version)?;
        Ok(Route {
            api: ServedApi::assumed(resource, self.namespaced.unwrap_or(true)),
            reason: RouteReason::Assumed,
            is_only_version: true,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{
        CachedGroup, Error, ErrorKind, Resource, RouteQuery, RouteReason, RouteReason::*, ServedApi,
    };
    use crate::routing::discovery::GroupApi;

    fn decide(
        annotation: &str,
        served: Option<&[&str]>,
        down: bool,
        accepted_versions: &[&str],
    ) -> Result<(String, RouteReason), ErrorKind> {
        let resource: Resource = "widgets.v1.example.io".parse().unwrap();
        let api = |version: &&str| {
            ServedApi::assumed(resource.clone().with_version(version).unwrap(), true)
        };
        let cached = CachedGroup {
            api: served.map(|served| GroupApi::new(served.iter().map(api).collect()).into()),
            failure: down.then(|| Error::new(ErrorKind::Forbidden, "no")),
        };
        let accepted_versions: Vec<String> = accepted_versions
            .iter()
            .map(|version| version.to_string())
            .collect();
        let annotation = super::Annotation::read(Some(annotation), "example.io");
        let query = RouteQuery {
            resource: &resource,
            annotation,
            namespaced: Some(true),
            accepted_versions: &accepted_versions,
        };
        let route = query.decide(&cached).0.map_err(|error| error.kind())?;
        Ok((route.version().to_owned(), route.reason()))
    }

    #[test]
    fn every_row_of_the_table() {
        let to = |version: &str, reason| Ok((version.to_owned(), reason));
        assert_eq!(
            decide("example.io/v2", Some(&["v3", "v2", "v1"]), false, &[]),
            to("v2", Annotation)
        );
        assert_eq!(
            decide("example.io/v2", Some(&["v3", "v1"]), false, &[]),
            to("v3", Retired)
        );
        assert_eq!(
            decide("", Some(&["v2", "v1"]), false, &[]),
            to("v1", Informer)
        );
        assert_eq!(
            decide("", Some(&["v3", "v2"]), false, &[]),
            to("v3", Preferred)
        );
        assert_eq!(
            decide("example.io/v2", Some(&[]), false, &[]),
            Err(ErrorKind::NotServed)
        );
        assert_eq!(
            decide("example.io/v2", Some(&["v3"]), true, &[]),
            to("v3", LastKnown)
        );
        assert_eq!(decide("example.io/v2", None, true, &[]), to("v2", Assumed));
        assert_eq!(decide("", None, true, &[]), to("v1", Assumed));
    }

    #[test]
    fn a_bad_annotation_counts_as_absent() {
        for bad in [
            "other.io/v2",
            "v2",
            "example.io/",
            "example.io/v2/x",
            "example.io/..",
            "example.io/v2?",
            "/",
        ] {
            assert_eq!(
                super::Annotation::read(Some(bad), "example.io"),
                super::Annotation::Ignored
            );
            assert_eq!(
                decide(bad, Some(&["v2", "v1"]), false, &[]),
                Ok(("v1".into(), Informer))
            );
            assert_eq!(decide(bad, None, true, &[]), Ok(("v1".into(), Assumed)));
        }
    }

    #[test]
    fn a_caller_gets_one_of_its_versions_or_an_error() {
        let served = Some(&["v3", "v2"][..]);
        assert_eq!(
            decide("example.io/v2", served, false, &["v3", "v2"]),
            Ok(("v2".into(), Annotation))
        );
        assert_eq!(
            decide("example.io/v2", served, false, &["v1", "v3"]),
            Ok(("v3".into(), Requested))
        );
        assert_eq!(
            decide("example.io/v2", served, false, &["v1"]),
            Err(ErrorKind::VersionNotServed)
        );
        assert_eq!(
            decide("example.io/v2", None, true, &["v3"]),
            Ok(("v3".into(), Assumed))
        );
    }
}
