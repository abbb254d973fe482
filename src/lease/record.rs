//! A Lease as the server holds it. Fields that this crate does not know survive a write.

use crate::model::{Error, Result};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use serde_json::{Value, json};
use std::time::{Duration, SystemTime};
use tokio::time::Instant;

#[derive(Clone)]
pub(super) struct LeaseRecord(Value);

impl LeaseRecord {
    /// A Lease that is yet to be created.
    pub(super) fn new(metadata: Value) -> Self {
        Self(json!({"metadata": metadata}))
    }

    pub(super) fn from_server(json: Value) -> Result<Self> {
        let record = Self(json);
        let parts = [record.name(), record.uid(), record.resource_version()];
        let spec = &record.0["spec"];
        if parts.contains(&"") || !(spec.is_object() || spec.is_null()) {
            return Err(Error::decode("the reply is not a Lease"));
        }
        Ok(record)
    }

    fn text(&self, pointer: &str) -> &str {
        let value = self.0.pointer(pointer);
        value.and_then(Value::as_str).unwrap_or_default()
    }

    pub(super) fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    pub(super) fn uid(&self) -> &str {
        self.text("/metadata/uid")
    }

    pub(super) fn resource_version(&self) -> &str {
        self.text("/metadata/resourceVersion")
    }

    pub(super) fn label(&self, key: &str) -> Option<&str> {
        self.0["metadata"]["labels"][key].as_str()
    }

    pub(super) fn annotation(&self, key: &str) -> Option<&str> {
        self.0["metadata"]["annotations"][key].as_str()
    }

    pub(super) fn holder(&self) -> Option<&str> {
        Some(self.text("/spec/holderIdentity")).filter(|holder| !holder.is_empty())
    }

    /// How long its holder asked others to wait.
    fn duration(&self) -> Option<Duration> {
        let seconds = self.0["spec"]["leaseDurationSeconds"].as_u64();
        seconds.map(Duration::from_secs)
    }

    /// The body that acquires or renews it.
    pub(super) fn held_by(&self, holder: &str, duration: Duration) -> Value {
        let (mut body, now) = (self.body(), self.next_time());
        let spec = &mut body["spec"];
        if self.holder() != Some(holder) {
            let before = spec["leaseTransitions"].as_i64().unwrap_or(0) as i32;
            let is_stored = !self.uid().is_empty();
            spec["leaseTransitions"] = before.saturating_add(is_stored.into()).into();
            spec["acquireTime"] = now.clone();
            spec["holderIdentity"] = holder.into();
        }
        spec["renewTime"] = now;
        spec["leaseDurationSeconds"] = (duration.as_secs_f64().ceil() as u64).into();
        body
    }

    /// The body that lets anybody take it at once, as client-go writes it.
    pub(super) fn released(&self) -> Value {
        let mut body = self.body();
        body["spec"]["holderIdentity"] = "".into();
        body["spec"]["leaseDurationSeconds"] = 1.into();
        body["spec"]["renewTime"] = self.next_time();
        body
    }

    fn body(&self) -> Value {
        let mut body = self.0.clone();
        body["apiVersion"] = "coordination.k8s.io/v1".into();
        body["kind"] = "Lease".into();
        body
    }

    /// Now, but never the stored time: others would not see a renewal that changes nothing.
    fn next_time(&self) -> Value {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let at = |micros: u128| {
            let time = Timestamp::from_microsecond(micros as i64).unwrap_or_default();
            json!(MicroTime(time))
        };
        match at(now.as_micros()) {
            same if same == self.0["spec"]["renewTime"] => at(now.as_micros() + 1),
            time => time,
        }
    }
}

/// A Lease, and since when this process has known it in this state. The times inside a Lease come
/// from another machine's clock, and are never read.
pub(super) struct ObservedRecord {
    pub(super) record: LeaseRecord,
    since: Instant,
}

impl ObservedRecord {
    pub(super) fn after(previous: Option<Self>, record: LeaseRecord) -> Self {
        let same = previous.filter(|observed| {
            observed.record.uid() == record.uid()
                && observed.record.resource_version() == record.resource_version()
        });
        Self {
            since: same.map_or_else(Instant::now, |observed| observed.since),
            record,
        }
    }

    /// The holder, unless it has been silent for its duration, or else for `fallback`.
    pub(super) fn live_holder(&self, fallback: Duration) -> Option<&str> {
        let duration = self.record.duration().unwrap_or(fallback);
        let holder = self.record.holder();
        holder.filter(|_| self.since.elapsed() < duration)
    }
}
