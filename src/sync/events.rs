//! Tells a tenant that the target refuses its object.

use super::{format::digest, informers::SyncState, throttle::Write};
use crate::{Error, ErrorKind, Object, Resource, Result};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

/// The API server takes no longer message.
const MAX_MESSAGE: usize = 1024;

impl SyncState {
    /// Makes one Event for each refusal of each generation, if the tenant accepts a claim on events.
    pub(super) async fn announce_refusal(&self, source: &Object, refusal: &Error) -> Result<()> {
        let events = Resource::new("", "events")?;
        let is_refusal = matches!(refusal.kind(), ErrorKind::Rejected | ErrorKind::Forbidden);
        if !is_refusal || self.target.dry_run.is_on() {
            return Ok(());
        }
        let (key, manager, mut message) = (
            source.key(),
            self.target.format.manager(),
            refusal.to_string(),
        );
        while message.len() > MAX_MESSAGE {
            message.pop();
        }
        let id = digest(json!([manager, source.uid(), source.generation(), message]));
        let is_new = matches!(
            self.target.throttle.check(&key, Write::Event, &id),
            Ok(false)
        );
        if !is_new || !self.bindings.accepts(source, &events) {
            return Ok(());
        }
        let route = self.client.route(source).await?;
        let now = Timestamp::now().strftime("%FT%TZ").to_string();
        let event = json!({
            "apiVersion": "v1", "kind": "Event",
            "metadata": {"namespace": source.namespace().unwrap_or("default"), "name": format!("sync-{id}")},
            "involvedObject": {
                "apiVersion": route.api_version(), "kind": route.kind(), "uid": source.uid(),
                "namespace": source.namespace().unwrap_or_default(), "name": source.name(),
            },
            "type": "Warning", "reason": "SyncRefused", "message": message,
            "source": {"component": manager}, "count": 1, "firstTimestamp": now, "lastTimestamp": now,
        });
        let create = self.client.workspace_of(source).create(&events, &event);
        let created = create.field_manager(manager).await;
        // Also after a failure, so that a claim without the verb costs a request a minute.
        self.target.throttle.record(&key, Write::Event, &id);
        match created {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            _ => Ok(()),
        }
    }
}
