//! What all of kcp's types have in common, written once.

use serde::{Deserialize, Deserializer};
use std::collections::BTreeMap;

/// Whether a field's value is left out of the JSON.
pub(super) trait Omit {
    fn is_omitted(&self) -> bool {
        false
    }
}

impl Omit for String {}
impl Omit for bool {}

impl<T> Omit for Option<T> {
    fn is_omitted(&self) -> bool {
        self.is_none()
    }
}

impl<T> Omit for Vec<T> {
    fn is_omitted(&self) -> bool {
        self.is_empty()
    }
}

impl<K, V> Omit for BTreeMap<K, V> {
    fn is_omitted(&self) -> bool {
        self.is_empty()
    }
}

/// Go writes an empty list as `null`.
pub(super) fn null_as_default<'de, D, T>(json: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(json)?.unwrap_or_default())
}

/// Defines the structs that objects are made of.
macro_rules! structs {
    ($(
        $(#[$meta:meta])*
        pub struct $name:ident { $($(#[$field_meta:meta])* pub $field:ident: $type:ty,)* }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        #[non_exhaustive]
        pub struct $name {
            $(
                $(#[$field_meta])*
                #[serde(skip_serializing_if = "super::define::Omit::is_omitted")]
                #[serde(deserialize_with = "super::define::null_as_default")]
                pub $field: $type,
            )*
            /// The fields that this type does not know.
            #[serde(flatten)]
            pub extra: serde_json::Map<String, serde_json::Value>,
        }

        impl super::define::Omit for $name {}
    )*};
}
pub(super) use structs;

/// Defines a cluster-scoped kube-rs resource.
macro_rules! resource {
    (
        $(#[$meta:meta])*
        $name:ident($group:literal, $version:literal, $plural:literal, $spec:ty $(, $status:ty)?)
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {
            api_version: String,
            kind: String,
            /// The name, labels and so on.
            pub metadata: kube::core::ObjectMeta,
            /// What is asked for.
            pub spec: $spec,
            $(
                /// What kcp has made of it.
                #[serde(skip_serializing_if = "Option::is_none")]
                pub status: Option<$status>,
            )?
            /// The fields that this type does not know.
            #[serde(flatten)]
            pub extra: serde_json::Map<String, serde_json::Value>,
        }

        impl $name {
            /// An object of this name, with an empty spec.
            pub fn new(name: &str) -> Self {
                let mut object = Self::default();
                object.metadata.name = Some(name.to_owned());
                object
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self {
                    api_version: concat!($group, "/", $version).to_owned(),
                    kind: stringify!($name).to_owned(),
                    metadata: Default::default(),
                    spec: Default::default(),
                    $(status: None::<$status>,)?
                    extra: Default::default(),
                }
            }
        }

        impl k8s_openapi::Resource for $name {
            const API_VERSION: &'static str = concat!($group, "/", $version);
            const GROUP: &'static str = $group;
            const KIND: &'static str = stringify!($name);
            const VERSION: &'static str = $version;
            const URL_PATH_SEGMENT: &'static str = $plural;
            type Scope = k8s_openapi::ClusterResourceScope;
        }

        impl k8s_openapi::Metadata for $name {
            type Ty = kube::core::ObjectMeta;

            fn metadata(&self) -> &Self::Ty {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut Self::Ty {
                &mut self.metadata
            }
        }
    };
}
pub(super) use resource;
