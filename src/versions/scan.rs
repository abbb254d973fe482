//! Finds the workspaces that have a resource, and the version that each object is stored at.

use super::api::{ApiReader, BINDINGS, BindingFields, Bound, CRDS, WorkspaceApi};
use crate::{
    Client, ClusterFilter, ClusterName, Error, ErrorKind, Informer, Item, Object, Result, State,
    Status,
};
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::Value;
use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};
use tokio::time::timeout;

pub(super) const ANNOTATION: &str = "kcp.io/original-api-version";
pub(super) const WORKSPACES_AT_ONCE: usize = 8;
const EXPORTS: &str = "apiexports.v1alpha1.apis.kcp.io";
const SHARDS: &str = "shards.v1alpha1.core.kcp.io";
/// The first request for a resource may get 429.
const RETRY_FOR: Duration = Duration::from_secs(10);
const CATCH_UP: Duration = Duration::from_secs(5);

pub(super) struct Scan {
    pub(super) reader: ApiReader,
    pub(super) apis: Vec<WorkspaceApi>,
    /// Why workspaces may be missing.
    pub(super) gaps: Vec<Error>,
    /// Why an export may have consumers that the source does not cover.
    pub(super) beyond_source: Option<String>,
    /// The schema that each export names now, by its cluster and name.
    exported: HashMap<(String, String), Option<String>>,
    /// A shard's wildcard, whose annotations name the versions in etcd.
    wildcard: Option<Informer>,
}

pub(super) struct ObjectState {
    pub(super) object: Object,
    /// `None` where it is unknown.
    pub(super) stored: Option<String>,
    /// The versions that its `managedFields` refer to.
    pub(super) managed_at: BTreeSet<String>,
}

impl ObjectState {
    /// A workspace's own list shows the annotation only if somebody has stored it.
    pub(super) fn has_persisted_annotation(&self) -> bool {
        self.object.annotation(ANNOTATION).is_some()
    }
}

#[derive(Deserialize)]
struct Listed {
    metadata: ListedMetadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListedMetadata {
    managed_fields: Option<Vec<ManagedAt>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ManagedAt {
    api_version: Option<String>,
}

/// The `v1` of `example.io/v1`.
pub(super) fn version_of(api_version: &str) -> &str {
    api_version.rsplit('/').next().unwrap_or_default()
}

impl Scan {
    pub(super) async fn start(reader: &ApiReader) -> Result<Self> {
        // Informers of its own, so that their lists begin now.
        let client = (reader.client).with_cluster_filter(ClusterFilter::without_system());
        let bindings = client.informer(BINDINGS).drop_annotations(["kubectl.*"]);
        let bindings = bindings.full::<BindingFields>().start()?;
        let status = settle(&bindings).await;
        let is_provider = status.endpoints().any(|(it, _)| it.is_virtual_workspace());
        let mut scan = Self {
            reader: reader.clone(),
            apis: Vec::new(),
            gaps: gaps(&status),
            beyond_source: None,
            exported: HashMap::new(),
            wildcard: None,
        };
        let mut apis = BTreeMap::new();
        if !is_provider && status.endpoints().next().is_some() {
            let crds = client.informer(CRDS).name(&reader.resource.crd_name());
            let crds = crds.full::<Value>().start()?;
            scan.gaps.extend(gaps(&settle(&crds).await));
            let own = crds
                .store()
                .list()
                .into_iter()
                .map(|crd| reader.of_crd(&crd));
            apis.extend(own.map(|api| (api.cluster().clone(), api)));
            scan.wildcard = wildcard(&client, reader).await?;
            scan.beyond_source = beyond_source(&client, &status).await;
        }
        for binding in bindings.store().list() {
            let api = reader.of_binding(&binding).await.filter(is_of_endpoint);
            apis.extend(api.map(|api| (api.cluster().clone(), api)));
        }
        let pinned = reader.resource.identity();
        let apis = apis.into_values();
        scan.apis = apis
            .filter(|api| pinned.is_none() || api.identity() == pinned)
            .collect();
        if scan.apis.is_empty() {
            let message = format!(
                "no APIBinding or CRD defines {} in this source",
                reader.resource
            );
            return Err(scan
                .gaps
                .pop()
                .unwrap_or_else(|| Error::new(ErrorKind::NotServed, message)));
        }
        for bound in scan.apis.iter().filter_map(|api| api.bound.as_ref()) {
            let export = (bound.export_cluster.clone(), bound.export.clone());
            if let std::collections::hash_map::Entry::Vacant(entry) = scan.exported.entry(export) {
                entry.insert(exported_schema(reader, bound).await);
            }
        }
        Ok(scan)
    }

    /// Fails while a binding has not taken up the schema that its export names.
    pub(super) fn expect_up_to_date(&self, api: &WorkspaceApi) -> Result<()> {
        let Some(bound) = &api.bound else {
            return Ok(());
        };
        let export = (bound.export_cluster.clone(), bound.export.clone());
        match self.exported.get(&export).and_then(Option::as_ref) {
            Some(exported) if *exported != bound.schema.name => Err(Error::new(
                ErrorKind::Conflict,
                format!(
                    "its APIBinding {:?} still has the schema {:?}, and the export has {exported:?}; \
                     if that lasts, see the binding's conditions",
                    api.object.name(),
                    bound.schema.name
                ),
            )),
            _ => Ok(()),
        }
    }

    /// A live list of the workspace's objects, with what the shard says of each.
    pub(super) async fn objects(&self, api: &WorkspaceApi) -> Result<Vec<ObjectState>> {
        let is_served = |version: &&str| api.definition().is_ok_and(|it| it.serves(version));
        let resource = match api.storage().filter(is_served) {
            Some(storage) => self.reader.at(storage)?,
            None => self.reader.resource.group_resource(),
        };
        let listed = api.workspace.list(resource).full::<Listed>().await?;
        let mut is_current = false;
        if let Some(wildcard) = &self.wildcard
            && let Some(newest) = listed.iter().max_by_key(|it| sequence(it.object()))
        {
            is_current = timeout(CATCH_UP, wildcard.caught_up(newest.object()))
                .await
                .is_ok()
                && wildcard.status().is_complete();
        }
        let mut states = Vec::new();
        for item in listed {
            let object = item.object().clone();
            let seen = self.seen(&object);
            // It has been deleted since the list.
            if seen.is_none() && is_current {
                continue;
            }
            let seen = seen.filter(|seen| sequence(seen) >= sequence(&object));
            let managers = item.metadata.managed_fields.iter().flatten();
            let managers = managers.filter_map(|entry| entry.api_version.as_deref());
            let mut state = ObjectState {
                stored: seen.as_ref().and_then(claimed_version),
                managed_at: managers.map(|it| version_of(it).to_owned()).collect(),
                object,
            };
            if state.has_persisted_annotation() {
                state.stored = None;
            }
            states.push(state);
        }
        Ok(states)
    }

    fn seen(&self, object: &Object) -> Option<Object> {
        // The store's keys have the cluster's name even if the source is a path.
        let cluster = object.annotation("kcp.io/cluster")?.parse().ok()?;
        let store = self.wildcard.as_ref()?.store();
        let seen = store.find(&cluster, object.namespace(), object.name());
        seen.filter(|seen| seen.uid() == object.uid())
    }

    /// What the shard's annotations say of a workspace, unchecked; `None` without a shard's admin.
    pub(super) fn claimed_versions(&self, cluster: &ClusterName) -> Option<Vec<Option<String>>> {
        let wildcard = self.wildcard.as_ref();
        let wildcard = wildcard.filter(|it| it.status().is_complete() && !cluster.is_path())?;
        let objects = wildcard.store().in_cluster(cluster);
        Some(objects.iter().map(claimed_version).collect())
    }
}

fn claimed_version(seen: &Object) -> Option<String> {
    let version = version_of(seen.original_api_version()?);
    seen.resource().clone().with_version(version).ok()?;
    Some(version.to_owned())
}

/// resourceVersions of one shard are ordered.
fn sequence(object: &Object) -> u64 {
    object.resource_version().parse().unwrap_or(0)
}

/// A claim on `apibindings` makes a virtual workspace show those of other exports too.
fn is_of_endpoint(api: &WorkspaceApi) -> bool {
    let endpoint = api.workspace.endpoint();
    let is_export = |it: &Bound| {
        endpoint
            .url()
            .ends_with(&format!("/{}/{}", it.export_cluster, it.export))
    };
    !endpoint.is_virtual_workspace() || api.bound.as_ref().is_some_and(is_export)
}

/// Waits for the first lists, and a while longer for those that may yet work.
async fn settle<T: Item>(informer: &Informer<T>) -> Status {
    informer.settled().await;
    let is_over = |status: &Status| {
        let states = status.endpoints().map(|(_, state)| state);
        states.chain([status.state()]).all(|state| match state {
            State::Syncing => false,
            State::Failing(error) => !error.is_retryable(),
            _ => true,
        })
    };
    let mut statuses = informer
        .statuses()
        .filter(|it| std::future::ready(is_over(it)));
    let status = timeout(RETRY_FOR, statuses.next()).await;
    status.ok().flatten().unwrap_or_else(|| informer.status())
}

fn gaps(status: &Status) -> Vec<Error> {
    let unknown = |state: &State| {
        let error = state.error().cloned();
        error.unwrap_or_else(|| Error::new(ErrorKind::Unavailable, state.to_string()))
    };
    // A plain cluster waits for APIBindings for ever.
    let failing = status.endpoints().filter(|(endpoint, state)| {
        !(state.is_synced() || (state.is_waiting() && !endpoint.is_virtual_workspace()))
    });
    let mut gaps =
        Vec::from_iter(failing.map(|(endpoint, state)| unknown(state).context(endpoint)));
    gaps.extend(status.undecodable().map(|(_, error)| error.clone()));
    if gaps.is_empty() && (status.endpoints().next().is_none() || status.state().error().is_some())
    {
        gaps.push(unknown(status.state()));
    }
    gaps
}

/// For one workspace too, only its shard's wildcard tells the stored versions, and only to its admin.
async fn wildcard(client: &Client, reader: &ApiReader) -> Result<Option<Informer>> {
    let client = match client.source_workspace() {
        None => client.clone(),
        Some(only) if only.cluster().is_implicit() => return Ok(None),
        Some(only) => {
            let Ok(only) = only.resolve().await else {
                return Ok(None);
            };
            let filter = ClusterFilter::new(move |cluster| cluster == only.cluster());
            client
                .with_source(crate::Source::wildcard())?
                .with_cluster_filter(filter)
        }
    };
    let informer = client.informer(reader.resource.group_resource());
    let informer = informer.drop_annotations(["*"]).start()?;
    Ok(settle(&informer).await.has_synced().then_some(informer))
}

async fn beyond_source(client: &Client, status: &Status) -> Option<String> {
    if client.source_workspace().is_some() {
        return Some("only one workspace was looked at".to_owned());
    }
    let seen = status.endpoints().count();
    match client.workspace("root").ok()?.list(SHARDS).metadata().await {
        Ok(shards) if shards.len() > seen => Some(format!(
            "only {seen} of {} shards were looked at",
            shards.len()
        )),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Some("the shard that hosts root was not looked at".to_owned())
        }
        _ => None,
    }
}

/// `None` if the export cannot be read. Its bindings are then taken as they are.
async fn exported_schema(reader: &ApiReader, bound: &Bound) -> Option<String> {
    let read = async {
        let provider = reader.client.workspace(&bound.export_cluster)?;
        provider.get(EXPORTS, None, &bound.export).await
    };
    let export = read.await.inspect_err(|error| {
        tracing::warn!(%error, "cannot tell whether the bindings have the export's newest schema");
    });
    // A schema's name ends in that of the CRD that it stands for.
    let (export, suffix) = (
        export.ok()?.found()?,
        format!(".{}", reader.resource.crd_name()),
    );
    let schemas = export["spec"]["latestResourceSchemas"].as_array()?;
    let mut names = schemas.iter().filter_map(Value::as_str);
    names
        .find(|name| name.ends_with(&suffix))
        .map(str::to_owned)
}
