//! A copy's status, on its way up.

use super::{
    fields,
    format::{STATUS_DIGEST, digest},
    problems::SyncResult,
    resource::{SyncConfig, version_of},
    target::{LiveCopy, TargetCluster},
    throttle::Write,
};
use crate::{Client, ErrorKind, Full};
use serde_json::{Value, json};

/// Replaces the status of `source` as a whole, unless it is that of `copy` already.
pub(super) async fn report(
    client: &Client,
    target: &TargetCluster,
    config: &SyncConfig,
    source: &Full<Value>,
    copy: &LiveCopy,
) -> SyncResult<()> {
    let version = version_of(source);
    let status = config.render_status(&copy.json, version)?;
    let receipt = |stored: &Value| digest(json!([status, stored["status"]]));
    let noted = copy.object.annotation(STATUS_DIGEST);
    if source["status"] == status || noted == Some(&receipt(source)) {
        return Ok(());
    }
    // A copy that has no status yet says nothing against that of another syncer or controller.
    let is_empty = status.is_null() || status == json!({});
    // Where the server keeps no managers, the note tells whether a status was sent.
    let is_untracked = source["metadata"]["managedFields"].is_null();
    let was_sent = is_untracked && noted.is_some_and(|it| it != digest(json!([status, status])));
    if is_empty && !was_sent && !fields::has_status_of(source, &target.format.manager()) {
        return Ok(());
    }
    let (key, sent) = (
        source.object().key(),
        digest(json!([source.object().uid(), status])),
    );
    if target
        .dry_run
        .skips("update", &key, "give it its copy's status")
    {
        return Ok(());
    }
    target.throttle.check(&key, Write::Status, &sent)?;
    let update = || {
        let update = client.update(source, |json, _| {
            if let Some(fields) = json.as_object_mut() {
                fields.remove("status");
                fields.extend((!status.is_null()).then(|| ("status".into(), status.clone())));
            }
            Ok(())
        });
        (update.versions([version])).field_manager(target.format.manager())
    };
    let written = match update().status().await {
        // Without the subresource, the status is a field like any other.
        Err(error) if error.kind() == ErrorKind::NotServed => update().await?,
        written => written?,
    };
    target.throttle.record(&key, Write::Status, &sent);
    // A workspace that fills in defaults never holds what it was sent. Unless that is noted, the
    // same status would be sent again after every event and restart.
    if written.object().is_some() {
        let stored: Value = written.parse()?;
        if stored["status"] != status || is_untracked {
            let note = target.client.edit_metadata(&copy.object);
            let note = note.annotation(STATUS_DIGEST, receipt(&stored));
            note.field_manager(target.format.status_manager()).await?;
        }
    }
    Ok(())
}
