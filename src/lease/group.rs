//! The Leases of a split: one for each slot, and one for each member.

use super::{
    lock::{Elector, LeaseLock},
    record::{LeaseRecord, ObservedRecord},
    renew::{LeaseStrategy, RoundResult},
    slots,
};
use crate::model::{Error, Result};
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream};
use serde_json::json;
use std::collections::BTreeMap;
use tokio::time::Instant;

const GROUP_LABEL: &str = "kcp-kube.io/group";
const SLOTS_ANNOTATION: &str = "kcp-kube.io/slots";
const CONCURRENT_WRITES: usize = 32;

pub(super) struct LeaseGroup {
    name: String,
    locks: Vec<LeaseLock>,
    /// Our member Lease, to create if there is none.
    member_template: LeaseRecord,
    /// By the Lease's name.
    members: BTreeMap<String, ObservedRecord>,
}

impl LeaseGroup {
    pub(super) fn new(name: String, slots: usize, me: &Elector) -> Self {
        let template = |suffix: String| {
            LeaseRecord::new(json!({
                "name": format!("{name}-{suffix}"),
                "labels": {GROUP_LABEL: name},
                "annotations": {SLOTS_ANNOTATION: slots.to_string()},
            }))
        };
        let lock = |slot| LeaseLock::new(slot, template(format!("slot-{slot}")));
        Self {
            locks: (0..slots).map(lock).collect(),
            member_template: template(format!("member-{}", me.token)),
            members: BTreeMap::new(),
            name,
        }
    }

    fn is_named(&self, record: &LeaseRecord, role: &str) -> bool {
        let rest = record.name().strip_prefix(&self.name);
        rest.is_some_and(|rest| rest.starts_with(role))
    }

    /// No slot is renewed while a Lease of another count exists, and each of those was created
    /// with a takeover delay. So two counts are never in use at once.
    fn check_count(&self, me: &Elector, records: &[LeaseRecord]) -> Result<()> {
        let ours = self.locks.len().to_string();
        let differs = |record: &&LeaseRecord| {
            self.is_named(record, "-slot-") && record.annotation(SLOTS_ANNOTATION) != Some(&ours)
        };
        let Some(other) = records.iter().find(differs) else {
            return Ok(());
        };
        me.held.end_all();
        let theirs = other.annotation(SLOTS_ANNOTATION).map(str::parse::<u32>);
        let theirs = match theirs {
            Some(Ok(count)) => count.to_string(),
            _ => "an unknown number of".to_owned(),
        };
        let message = format!(
            "this replica splits the clusters into {ours} slots, but {} is for {theirs} slots; \
             use that number, or stop all replicas and delete the Leases labelled {GROUP_LABEL}={}",
            me.leases.describe(other.name()),
            self.name
        );
        Err(Error::config(message))
    }

    fn observe(&mut self, me: &Elector, records: Vec<LeaseRecord>) {
        let by_name = |record: LeaseRecord| (record.name().to_owned(), record);
        let mut records: BTreeMap<_, _> = records.into_iter().map(by_name).collect();
        for lock in &mut self.locks {
            lock.observe(me, records.remove(lock.template.name()));
        }
        let mut previous = std::mem::take(&mut self.members);
        for (name, record) in records {
            if self.is_named(&record, "-member-") {
                let observed = ObservedRecord::after(previous.remove(&name), record);
                self.members.insert(name, observed);
            }
        }
    }

    fn live_members(&self, me: &Elector) -> Vec<String> {
        let members = self.members.values();
        let mut live = Vec::from_iter(
            members
                .filter_map(|member| member.live_holder(me.timing.duration))
                .filter(|holder| *holder != me.holder)
                .chain((!me.is_leaving()).then_some(me.holder.as_str()))
                .map(str::to_owned),
        );
        live.sort();
        live
    }

    fn wanted_slots(&self, me: &Elector, members: &[String]) -> Vec<bool> {
        let holders = Vec::from_iter(self.locks.iter().map(|lock| lock.live_holder(me)));
        let members = Vec::from_iter(members.iter().map(String::as_str));
        let assigned = slots::assign(&holders, &members).into_iter();
        assigned.map(|member| member == Some(&me.holder)).collect()
    }
}

impl LeaseStrategy for LeaseGroup {
    async fn round(&mut self, me: &Elector) -> Result<RoundResult> {
        let (read_at, group) = (Instant::now(), self.name.clone());
        let records = me.leases.list(&format!("{GROUP_LABEL}={group}")).await?;
        self.check_count(me, &records)?;
        self.observe(me, records);
        let peers = self.live_members(me);
        let wanted = self.wanted_slots(me, &peers);

        // Whoever creates slot 0 decides the number of slots, so that goes before all else.
        let is_founded = self.locks.iter().any(|lock| lock.observed.is_some());
        let mut writes: Vec<BoxFuture<'_, Result<()>>> = Vec::new();
        let own_name = self.member_template.name();
        let own = self.members.get(own_name).map(|own| &own.record);
        match (me.is_leaving(), own) {
            (true, Some(own)) => writes.push(me.leases.delete(own).boxed()),
            (false, own) if is_founded => {
                let claim = me.claim(own.unwrap_or(&self.member_template));
                writes.push(claim.map(|written| written.map(drop)).boxed());
            }
            _ => {}
        }
        let count = if is_founded { self.locks.len() } else { 1 };
        for (lock, is_wanted) in self.locks.iter_mut().zip(wanted).take(count) {
            writes.push(step(lock, me, is_wanted || !is_founded, read_at, &group).boxed());
        }
        let dead = self.members.iter().filter(|(name, member)| {
            *name != own_name && member.live_holder(me.timing.duration).is_none()
        });
        for (_, member) in dead.take(CONCURRENT_WRITES) {
            writes.push(me.leases.delete(&member.record).boxed());
        }
        let results = stream::iter(writes).buffer_unordered(CONCURRENT_WRITES);
        let results: Vec<_> = results.boxed().collect().await;
        results.into_iter().collect::<Result<()>>()?;
        Ok(RoundResult {
            peers,
            owes_release: self.locks.iter().any(|lock| lock.owes_release(me)),
        })
    }
}

async fn step(
    lock: &mut LeaseLock,
    me: &Elector,
    is_wanted: bool,
    read_at: Instant,
    group: &str,
) -> Result<()> {
    if lock.step(me, is_wanted, read_at).await? || lock.observed.is_some() {
        return Ok(());
    }
    // It exists, yet was not listed: another member has just created it, or it is a stranger's.
    let name = lock.template.name();
    match me.leases.get(name).await? {
        Some(record) if record.label(GROUP_LABEL) != Some(group) => {
            let lease = me.leases.describe(name);
            let message = format!("{lease} lacks the label {GROUP_LABEL}={group}");
            Err(Error::config(message).hint("delete it, or choose another name"))
        }
        _ => Ok(()),
    }
}
