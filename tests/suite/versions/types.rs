//! A v1 with `size`, and a v2 with `replicas`, `colour` and `shape`, which is the hub.

use kcp_kube::versions::{Conversions, Hub};
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};

/// A type has one group, so the tests that share a server keep to their own workspaces.
pub(crate) const HUB_GROUP: &str = "hub.example.io";

macro_rules! widget_type {
    ($name:ident, $spec:ident, $version:literal, $($field:ident),*) => {
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub(crate) struct $name {
            pub(crate) metadata: ObjectMeta,
            pub(crate) spec: $spec,
            #[serde(skip_serializing_if = "Option::is_none")]
            pub(crate) status: Option<$spec>,
        }

        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub(crate) struct $spec { $(pub(crate) $field: Option<i64>),* }

        impl k8s_openapi::Resource for $name {
            const API_VERSION: &str = concat!("hub.example.io/", $version);
            const GROUP: &str = HUB_GROUP;
            const KIND: &str = "Widget";
            const VERSION: &str = $version;
            const URL_PATH_SEGMENT: &str = "widgets";
            type Scope = k8s_openapi::NamespaceResourceScope;
        }

        impl k8s_openapi::Metadata for $name {
            type Ty = ObjectMeta;
            fn metadata(&self) -> &ObjectMeta { &self.metadata }
            fn metadata_mut(&mut self) -> &mut ObjectMeta { &mut self.metadata }
        }
    };
}
widget_type!(V1, V1Spec, "v1", size);
widget_type!(V2, V2Spec, "v2", replicas, colour, shape);

// Both conversions forget the metadata, as they may.
impl TryFrom<V1> for V2 {
    type Error = &'static str;

    fn try_from(old: V1) -> Result<Self, Self::Error> {
        if old.spec.size < Some(0) {
            return Err("the size is missing or negative");
        }
        let part = |old: V1Spec| V2Spec {
            replicas: old.size,
            colour: None,
            shape: None,
        };
        Ok(Self {
            metadata: ObjectMeta::default(),
            spec: part(old.spec),
            status: old.status.map(part),
        })
    }
}

impl From<V2> for V1 {
    fn from(new: V2) -> Self {
        let part = |new: V2Spec| V1Spec { size: new.replicas };
        Self {
            metadata: ObjectMeta::default(),
            spec: part(new.spec),
            status: new.status.map(part),
        }
    }
}

impl Hub for V2 {
    fn conversions() -> Conversions<Self> {
        Conversions::new().spoke::<V1>()
    }
}

pub(crate) fn grow(widget: &mut V2) -> Result<(), kcp_kube::BoxError> {
    widget.spec.replicas = Some(widget.spec.replicas.ok_or("no replicas")? + 1);
    Ok(())
}
