//! Leaves only the storage version on record, once a migration is verified.

use super::{
    api::WorkspaceApi,
    report::MigrationReport,
    scan::{Scan, WORKSPACES_AT_ONCE},
};
use crate::{Client, Error, ErrorKind, Result};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

const KEEP_SERVING: &str = "only a shard's admin can trim a binding's record; until one has, keep serving the old versions";

pub(super) async fn trim_all(scan: &Scan, report: &mut MigrationReport) {
    if !report.is_verified() {
        let why = "no record was trimmed, since the migration is not verified";
        return report.problems.push(Error::new(ErrorKind::Conflict, why));
    }
    let is_due = |api: &&WorkspaceApi| api.on_record.iter().any(|it| Some(&**it) != api.storage());
    let due = Vec::from_iter(scan.apis.iter().filter(is_due));
    if (due.iter()).any(|api| api.workspace.endpoint().is_virtual_workspace()) {
        let refusal = Error::new(ErrorKind::Forbidden, KEEP_SERVING);
        return report.problems.push(refusal);
    }
    let trims = Vec::from_iter(due.into_iter().map(|api| async move {
        let attempt = format!("trim the record of workspace {}", api.cluster());
        let trimmed = trim(&scan.reader.client, api).await;
        trimmed.map_err(|error| error.context(attempt))
    }));
    let mut trims = stream::iter(trims).buffered(WORKSPACES_AT_ONCE);
    while let Some(trimmed) = trims.next().await {
        match trimmed {
            Ok(()) => report.trimmed += 1,
            Err(error) => report.problems.push(error),
        }
    }
}

async fn trim(client: &Client, api: &WorkspaceApi) -> Result<()> {
    let storage = &api.definition()?.storage;
    let changed = || {
        let why = "its schema has changed since it was verified";
        Error::new(ErrorKind::Conflict, why)
    };
    // At its preferred version, which loses nothing in conversion.
    let resource = api.object.resource().group_resource();
    let live = api.workspace.get(resource, None, api.object.name()).await?;
    let live = (live.found()).filter(|live| live.object().uid() == api.object.uid());
    let update = client.update(&live.ok_or_else(changed)?, |json, _| {
        *verified_record(api, json).ok_or_else(changed)? = json!([storage]);
        Ok(())
    });
    match update.status().await {
        Err(error) if error.kind() == ErrorKind::Forbidden && api.bound.is_some() => {
            Err(error.context(KEEP_SERVING))
        }
        written => written?.or_error().map(drop),
    }
}

/// The record in `json`, a CRD or a binding, if that still has the definition of `api`.
fn verified_record<'a>(api: &WorkspaceApi, json: &'a mut Value) -> Option<&'a mut Value> {
    if api.bound.is_none() {
        let is_same = json["metadata"]["generation"].as_i64() == api.object.generation();
        return json
            .pointer_mut("/status/storedVersions")
            .filter(|_| is_same);
    }
    let resources = json.pointer_mut("/status/boundResources")?.as_array_mut()?;
    let mut resources = resources.iter_mut();
    let verified = resources.find(|it| it["schema"]["UID"] == *api.revision)?;
    verified.get_mut("storageVersions")
}
