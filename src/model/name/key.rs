use super::{cluster::ClusterName, resource::Resource};
use std::{fmt, sync::Arc};

/// Which object: cluster, group, resource, namespace and name.
///
/// The version is no part of it, and neither is the UID: a recreated namesake has the same key.
/// It prints as `widgets.example.io 2x7kq9m1c4hw8b3z|default/a`.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(Arc<Inner>);

#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Inner {
    resource: Resource,
    cluster: ClusterName,
    namespace: Option<Box<str>>,
    name: Box<str>,
}

impl Key {
    /// The key of an object; `namespace` is `None` for a cluster-scoped one.
    pub fn new(
        resource: &Resource,
        cluster: &ClusterName,
        namespace: Option<&str>,
        name: &str,
    ) -> Self {
        Self(Arc::new(Inner {
            resource: resource.group_resource(),
            cluster: cluster.clone(),
            namespace: namespace
                .filter(|namespace| !namespace.is_empty())
                .map(Box::from),
            name: name.into(),
        }))
    }

    /// Group and plural, without a version.
    pub fn resource(&self) -> &Resource {
        &self.0.resource
    }

    /// The logical cluster.
    pub fn cluster(&self) -> &ClusterName {
        &self.0.cluster
    }

    /// The namespace, unless the object is cluster-scoped.
    pub fn namespace(&self) -> Option<&str> {
        self.0.namespace.as_deref()
    }

    /// The object's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}|", self.resource(), self.cluster())?;
        if let Some(namespace) = self.namespace() {
            write!(f, "{}/", namespace.escape_debug())?;
        }
        // Tenants choose names, and a line break in one must not forge a log line.
        write!(f, "{}", self.name().escape_debug())
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({self})")
    }
}
