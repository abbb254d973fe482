//! Learns at which version a workspace stores a resource.
//!
//! Without a conversion webhook, a write keeps only the fields that the stored, the requested and
//! the storage version all have. So even a label edit loses data at any version but this one.

use crate::{
    model::{
        Binding, BoundResource, ClusterName, ClusterScope, Crd, Endpoint, Error, ErrorKind, Object,
        Resource, Result,
    },
    wire::{
        backoff,
        transport::{Request, Transport},
    },
};
use lru::LruCache;
use parking_lot::Mutex;
use serde::{Deserialize, de::DeserializeOwned};
use std::{num::NonZeroUsize, sync::Arc, time::Duration};
use tokio::{sync::OnceCell, time::Instant};

const WORKSPACES: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
const SCHEMAS_AND_WARNINGS: NonZeroUsize = NonZeroUsize::new(256).unwrap();
/// Bounds how long a write from an outdated object can miss a change of the storage version.
const LIFETIME: Duration = Duration::from_secs(10);

const SCHEMAS: &str = "apiresourceschemas.v1alpha1.apis.kcp.io";

pub(crate) struct StorageVersions {
    transport: Arc<Transport>,
    /// The client's own URL, where a provider can read its schemas.
    home: Endpoint,
    lookups: Mutex<LruCache<(ClusterScope, Resource), Arc<StorageLookup>>>,
    /// By UID. A schema never changes.
    schemas: Mutex<LruCache<String, String>>,
    warned: Mutex<LruCache<Resource, ()>>,
}

struct StorageLookup {
    expires: Instant,
    answer: OnceCell<StorageVersion>,
}

#[derive(Clone)]
struct StorageVersion {
    /// `None` for a built-in, and for a definition that could not be read.
    version: Option<String>,
    /// An object with a later resourceVersion may have been written after a change.
    as_of: u64,
}

impl StorageVersions {
    pub(crate) fn new(transport: Arc<Transport>, home: Endpoint) -> Self {
        Self {
            transport,
            home,
            lookups: Mutex::new(LruCache::sparse(WORKSPACES)),
            schemas: Mutex::new(LruCache::sparse(SCHEMAS_AND_WARNINGS)),
            warned: Mutex::new(LruCache::sparse(SCHEMAS_AND_WARNINGS)),
        }
    }

    /// The storage version of `object`'s resource in its workspace, if that can be learned.
    pub(super) async fn of(&self, object: &Object) -> Option<String> {
        let source = object.source();
        let key = (source.scope(), source.resource.group_resource());
        let written_at = object.resource_version().parse().unwrap_or(0);
        let mut outdated = None;
        loop {
            let lookup = self.lookup(&key, outdated.as_ref());
            let read = || self.answer(&key.0, &key.1, written_at);
            let answer = lookup.answer.get_or_init(read).await;
            // The second lookup began after this object was seen, whoever began it.
            if answer.as_of >= written_at || outdated.is_some() {
                return answer.version.clone();
            }
            outdated = Some(lookup);
        }
    }

    fn lookup(
        &self,
        key: &(ClusterScope, Resource),
        outdated: Option<&Arc<StorageLookup>>,
    ) -> Arc<StorageLookup> {
        let mut lookups = self.lookups.lock();
        let is_current = |lookup: &&Arc<StorageLookup>| {
            Instant::now() < lookup.expires && outdated.is_none_or(|old| !Arc::ptr_eq(old, lookup))
        };
        if let Some(lookup) = lookups.get(key).filter(is_current) {
            return lookup.clone();
        }
        let lookup = Arc::new(StorageLookup {
            expires: backoff::after(LIFETIME),
            answer: OnceCell::new(),
        });
        lookups.put(key.clone(), lookup.clone());
        lookup
    }

    async fn answer(
        &self,
        scope: &ClusterScope,
        resource: &Resource,
        written_at: u64,
    ) -> StorageVersion {
        let error = match self.read(scope, resource).await {
            Ok(answer) => {
                let as_of = answer.as_of.max(written_at);
                return StorageVersion { as_of, ..answer };
            }
            Err(error) => error,
        };
        if self.warned.lock().put(resource.clone(), ()).is_none() {
            tracing::warn!(
                %resource, %error,
                "cannot learn the storage version, so a metadata edit or delete may prune fields that the informer's version lacks; \
                 allow get on the apiresourceschemas or customresourcedefinitions"
            );
        }
        // A passing failure answers for this write alone.
        let is_transient = matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Timeout);
        StorageVersion {
            version: None,
            as_of: if is_transient { 0 } else { u64::MAX },
        }
    }

    /// A binding hides a CRD of the same name.
    async fn read(&self, scope: &ClusterScope, resource: &Resource) -> Result<StorageVersion> {
        let bindings = self
            .get::<BindingList>(scope, &Binding::resource()?, None)
            .await;
        let all = bindings.as_ref().map_or(&[][..], |list| &list.items);
        let as_of = bindings.as_ref().map_or(0, BindingList::resource_version);
        if let Some((binding, bound)) = all.iter().find_map(|it| Some((it, it.bound(resource)?))) {
            let version = match bound.storage_versions.as_deref() {
                Some([only]) => only.clone(),
                _ => self.of_schema(&scope.endpoint, binding, bound).await?,
            };
            let version = Some(version);
            return Ok(StorageVersion { version, as_of });
        }
        if scope.endpoint.export().is_some() {
            bindings?;
            let why =
                "it is a claimed resource, whose definition a virtual workspace does not show";
            return Err(Error::new(ErrorKind::Forbidden, why));
        }
        let (crds, name) = (Crd::api()?, resource.crd_name());
        match self
            .get::<VersionedDefinition>(scope, &crds, Some(&name))
            .await
        {
            Ok(crd) => Ok(StorageVersion {
                version: crd.storage_version(),
                as_of,
            }),
            Err(error) if error.kind() == ErrorKind::NotFound => match bindings {
                Err(unread) if unread.kind() != ErrorKind::NotServed => Err(unread),
                // A built-in, which converts without loss.
                _ => Ok(StorageVersion {
                    version: None,
                    as_of: u64::MAX,
                }),
            },
            Err(error) => Err(error),
        }
    }

    /// That of the schema which the binding has now. The export may already name a newer one.
    async fn of_schema(
        &self,
        endpoint: &Endpoint,
        binding: &Binding,
        bound: &BoundResource,
    ) -> Result<String> {
        let (name, uid) = (&bound.schema.name, &bound.schema.uid);
        if let Some(version) = self.schemas.lock().get(uid) {
            return Ok(version.clone());
        }
        let provider = ClusterName::from_server(binding.export_cluster())?;
        let provider = ClusterScope::single(self.home.clone(), provider);
        let schema = self.get(&provider, &SCHEMAS.parse()?, Some(name)).await;
        let mut definition = schema.and_then(|schema: VersionedDefinition| {
            let why = || format!("the APIResourceSchema {name:?} is no longer the bound one");
            let is_bound = schema.metadata.uid == *uid;
            (is_bound.then_some(schema)).ok_or_else(|| Error::new(ErrorKind::NotFound, why()))
        });
        // A shard's admin has the shard's own copy, wherever the export lies.
        if definition.is_err() && !endpoint.is_virtual_workspace() {
            let copies = ClusterScope::single(endpoint.clone(), "system:bound-crds".parse()?);
            let copy = self.get(&copies, &Crd::api()?, Some(uid)).await;
            definition = copy.or(definition);
        }
        let version = definition?.storage_version().ok_or_else(|| {
            let why = format!("the APIResourceSchema {name:?} names no storage version");
            Error::decode(why)
        })?;
        self.schemas.lock().put(uid.clone(), version.clone());
        Ok(version)
    }

    async fn get<T: DeserializeOwned>(
        &self,
        scope: &ClusterScope,
        resource: &Resource,
        name: Option<&str>,
    ) -> Result<T> {
        let mut request = Request::of(scope, resource)?;
        if let Some(name) = name {
            request = request.named(name, None)?;
        }
        let max_bytes = self.transport.limits.page_bytes;
        self.transport.json(&request, max_bytes).await
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BindingList {
    metadata: Metadata,
    items: Vec<Binding>,
}

impl BindingList {
    fn resource_version(&self) -> u64 {
        self.metadata.resource_version.parse().unwrap_or(0)
    }
}

/// What a CRD and an APIResourceSchema have in common.
#[derive(Deserialize)]
struct VersionedDefinition {
    metadata: Metadata,
    spec: DefinitionSpec,
}

impl VersionedDefinition {
    fn storage_version(self) -> Option<String> {
        let stored = self.spec.versions.into_iter().find(|it| it.storage);
        stored.map(|version| version.name)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: String,
    resource_version: String,
}

#[derive(Deserialize)]
struct DefinitionSpec {
    versions: Vec<DefinitionVersion>,
}

#[derive(Deserialize)]
struct DefinitionVersion {
    name: String,
    #[serde(default)]
    storage: bool,
}
