use super::syntax::{dns_label, is_dns_subdomain, parse_from_text};
use crate::model::{Error, Result};
use std::{fmt, str::FromStr, sync::Arc};

/// A resource by group and plural, optionally with a version and an APIExport's identity.
///
/// It is spelled as for kubectl, and text is accepted wherever a `Resource` is.
///
/// ```
/// use kcp_kube::Resource;
/// let widgets: Resource = "widgets.v2.example.io".parse()?;
/// assert_eq!((widgets.group(), widgets.version()), ("example.io", Some("v2")));
/// assert_eq!(widgets.group_resource().to_string(), "widgets.example.io");
/// assert_eq!("configmaps".parse::<Resource>()?.group(), "");
/// # Ok::<(), kcp_kube::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Resource(Arc<Inner>);

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Inner {
    group: Arc<str>,
    plural: Box<str>,
    version: Option<Box<str>>,
    identity: Option<Box<str>>,
    /// Without version and identity, if it has either. Every key of an object shares it.
    bare: Option<Resource>,
}

impl Resource {
    /// A resource at no particular version. The core group is `""`.
    pub fn new(group: &str, plural: &str) -> Result<Self> {
        if !group.is_empty() && !is_dns_subdomain(group) {
            return Err(Error::invalid(format!(
                "{group:?} is not a valid API group"
            )));
        }
        let plural = dns_label("plural resource name", plural)?.into();
        Ok(Self(Arc::new(Inner {
            group: group.into(),
            plural,
            version: None,
            identity: None,
            bare: None,
        })))
    }

    /// The resource and version of a kube-rs type.
    pub fn of<K: kube::Resource<DynamicType = ()>>() -> Result<Self> {
        Self::new(&K::group(&()), &K::plural(&()))?.with_version(&K::version(&()))
    }

    /// The same resource at `version`.
    pub fn with_version(mut self, version: &str) -> Result<Self> {
        self.qualify().version = Some(dns_label("API version", version)?.into());
        Ok(self)
    }

    /// Pins the resource to the APIExport with this `status.identityHash`.
    ///
    /// On a shard, informers then hold only the objects of workspaces bound to that export, and
    /// requests go to `plural:identity`. A virtual workspace implies its identity already.
    pub fn with_identity(mut self, hash: &str) -> Result<Self> {
        if hash.is_empty() || !hash.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Err(Error::invalid(format!(
                "{hash:?} is not an APIExport's identity hash"
            )));
        }
        self.qualify().identity = Some(hash.into());
        Ok(self)
    }

    fn qualify(&mut self) -> &mut Inner {
        let bare = self.group_resource();
        let inner = Arc::make_mut(&mut self.0);
        inner.bare = Some(bare);
        inner
    }

    /// Group and plural alone: the part that identifies objects.
    pub fn group_resource(&self) -> Self {
        self.0.bare.as_ref().unwrap_or(self).clone()
    }

    /// The API group; empty for the core group.
    pub fn group(&self) -> &str {
        &self.0.group
    }

    /// The plural name, as in URLs.
    pub fn plural(&self) -> &str {
        &self.0.plural
    }

    /// The version, if one was named.
    pub fn version(&self) -> Option<&str> {
        self.0.version.as_deref()
    }

    /// The pinned identity hash, if any.
    pub fn identity(&self) -> Option<&str> {
        self.0.identity.as_deref()
    }

    /// The name of a CRD that defines this resource. kcp spells the core group `core` there.
    pub fn crd_name(&self) -> String {
        let group = Some(self.group()).filter(|group| !group.is_empty());
        format!("{}.{}", self.plural(), group.unwrap_or("core"))
    }

    pub(crate) fn same_group_resource(&self, other: &Self) -> bool {
        self.plural() == other.plural() && self.group() == other.group()
    }

    /// This resource at the version of `K`, which must be one of its types.
    pub(crate) fn at_version_of<K: kube::Resource<DynamicType = ()>>(&self) -> Result<Self> {
        let typed = Self::of::<K>()?;
        if !typed.same_group_resource(self) {
            return Err(Error::invalid(format!(
                "the type is one of {typed}, not of {}",
                self.group_resource()
            )));
        }
        self.clone().with_version(&K::version(&()))
    }

    pub(crate) fn holds_secrets(&self) -> bool {
        self.group().is_empty() && self.plural() == "secrets"
    }
}

/// Whether `text` is like `v1` or `v2beta1`, which tells a version from a group's first label.
fn looks_like_version(text: &str) -> bool {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    text.strip_prefix('v').is_some_and(|rest| {
        match rest.split_once("alpha").or_else(|| rest.split_once("beta")) {
            Some((major, minor)) => is_number(major) && is_number(minor),
            None => is_number(rest),
        }
    })
}

impl FromStr for Resource {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (name, rest) = text.split_once('.').unwrap_or((text, ""));
            let (plural, identity) = name
                .split_once(':')
                .map_or((name, None), |(p, i)| (p, Some(i)));
            let (second, after) = rest.split_once('.').unwrap_or((rest, ""));
            let resource = if looks_like_version(second) {
                Self::new(after, plural)?.with_version(second)?
            } else {
                Self::new(rest, plural)?
            };
            match identity {
                Some(hash) => resource.with_identity(hash),
                None => Ok(resource),
            }
        };
        parse().map_err(|error| {
            error.hint("a resource is spelled like configmaps, widgets.example.io or widgets.v1.example.io")
        })
    }
}

parse_from_text!(Resource);

impl TryFrom<&kube::core::ApiResource> for Resource {
    type Error = Error;

    fn try_from(api: &kube::core::ApiResource) -> Result<Self> {
        Self::new(&api.group, &api.plural)?.with_version(&api.version)
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.plural().to_owned();
        let group = Some(self.group()).filter(|group| !group.is_empty());
        for (separator, part) in [(':', self.identity()), ('.', self.version()), ('.', group)] {
            if let Some(part) = part {
                text.push(separator);
                text.push_str(part);
            }
        }
        f.pad(&text)
    }
}

impl fmt::Debug for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_its_crd() {
        let name = |text: &str| text.parse::<Resource>().unwrap().crd_name();
        assert_eq!(name("widgets:ab.v1.example.io"), "widgets.example.io");
        assert_eq!(name("pods"), "pods.core");
    }

    #[test]
    fn spelled_as_for_kubectl() {
        for (text, group, version) in [
            ("configmaps", "", None),
            ("configmaps.v1", "", Some("v1")),
            ("deployments.apps", "apps", None),
            ("widgets.v2beta1.example.io", "example.io", Some("v2beta1")),
            ("widgets.vendor.io", "vendor.io", None),
            ("widgets:abc123.v1.example.io", "example.io", Some("v1")),
        ] {
            let resource: Resource = text.parse().unwrap();
            assert_eq!((resource.group(), resource.version()), (group, version));
            assert_eq!(resource.to_string(), text);
        }
        for text in ["", "*", "a/b", "a.b/..", "a?x", "Widgets", "a:.b", "a..b"] {
            assert!(text.parse::<Resource>().is_err(), "{text}");
        }
    }
}
