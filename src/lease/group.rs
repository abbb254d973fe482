//! The Leases of a split: one for each slot, and one for each member.

use super::{
    driver::{Round, Rounds},
    record::{Record, Sighting},
    seat::{Contender, Seat},
    slots,
};
use crate::model::{Error, ErrorKind, Result};
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream};
use serde_json::json;
use std::collections::BTreeMap;
use tokio::time::Instant;

const GROUP_LABEL: &str = "kcp-kube.io/group";
const SLOTS_ANNOTATION: &str = "kcp-kube.io/slots";
const CONCURRENT_WRITES: usize = 32;

pub(super) struct Group {
    name: String,
    seats: Vec<Seat>,
    /// Our member Lease, to create if there is none.
    blank_member: Record,
    /// By the Lease's name.
    members: BTreeMap<String, Sighting>,
}

impl Group {
    pub(super) fn new(name: String, slots: usize, me: &Contender) -> Self {
        let blank = |suffix: String| {
            Record::new(json!({
                "name": format!("{name}-{suffix}"),
                "labels": {GROUP_LABEL: name},
                "annotations": {SLOTS_ANNOTATION: slots.to_string()},
            }))
        };
        let seat = |slot| Seat::new(slot, blank(format!("slot-{slot}")));
        Self {
            seats: (0..slots).map(seat).collect(),
            blank_member: blank(format!("member-{}", me.token)),
            members: BTreeMap::new(),
            name,
        }
    }

    fn is_named(&self, record: &Record, role: &str) -> bool {
        let rest = record.name().strip_prefix(&self.name);
        rest.is_some_and(|rest| rest.starts_with(role))
    }

    /// No slot is renewed while a Lease of another count exists, and each of those was created
    /// with an embargo. So two counts are never in use at once.
    fn check_count(&self, me: &Contender, records: &[Record]) -> Result<()> {
        let ours = self.seats.len().to_string();
        let differs = |record: &&Record| {
            self.is_named(record, "-slot-") && record.annotation(SLOTS_ANNOTATION) != Some(&ours)
        };
        let Some(other) = records.iter().find(differs) else {
            return Ok(());
        };
        me.holdings.end_all();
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
        Err(Error::new(ErrorKind::Config, message))
    }

    fn observe(&mut self, me: &Contender, records: Vec<Record>) {
        let by_name = |record: Record| (record.name().to_owned(), record);
        let mut records: BTreeMap<_, _> = records.into_iter().map(by_name).collect();
        for seat in &mut self.seats {
            seat.observe(me, records.remove(seat.blank.name()));
        }
        let mut previous = std::mem::take(&mut self.members);
        for (name, record) in records {
            if self.is_named(&record, "-member-") {
                let sighting = Sighting::after(previous.remove(&name), record);
                self.members.insert(name, sighting);
            }
        }
    }

    fn live_members(&self, me: &Contender) -> Vec<String> {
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

    fn wanted_slots(&self, me: &Contender, members: &[String]) -> Vec<bool> {
        let holders = Vec::from_iter(self.seats.iter().map(|seat| seat.live_holder(me)));
        let members = Vec::from_iter(members.iter().map(String::as_str));
        let plan = slots::assign(&holders, &members).into_iter();
        plan.map(|member| member == Some(&me.holder)).collect()
    }
}

impl Rounds for Group {
    async fn round(&mut self, me: &Contender) -> Result<Round> {
        let (read_at, group) = (Instant::now(), self.name.clone());
        let records = me.leases.list(&format!("{GROUP_LABEL}={group}")).await?;
        self.check_count(me, &records)?;
        self.observe(me, records);
        let peers = self.live_members(me);
        let wanted = self.wanted_slots(me, &peers);

        // Whoever creates slot 0 decides the number of slots, so that goes before all else.
        let is_founded = self.seats.iter().any(|seat| seat.seen.is_some());
        let mut writes: Vec<BoxFuture<'_, Result<()>>> = Vec::new();
        let own_name = self.blank_member.name();
        let own = self.members.get(own_name).map(|own| &own.record);
        match (me.is_leaving(), own) {
            (true, Some(own)) => writes.push(me.leases.delete(own).boxed()),
            (false, own) if is_founded => {
                let claim = me.claim(own.unwrap_or(&self.blank_member));
                writes.push(claim.map(|written| written.map(drop)).boxed());
            }
            _ => {}
        }
        let count = if is_founded { self.seats.len() } else { 1 };
        for (seat, is_wanted) in self.seats.iter_mut().zip(wanted).take(count) {
            writes.push(step(seat, me, is_wanted || !is_founded, read_at, &group).boxed());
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
        Ok(Round {
            peers,
            owes_release: self.seats.iter().any(|seat| seat.owes_release(me)),
        })
    }
}

async fn step(
    seat: &mut Seat,
    me: &Contender,
    is_wanted: bool,
    read_at: Instant,
    group: &str,
) -> Result<()> {
    if seat.step(me, is_wanted, read_at).await? || seat.seen.is_some() {
        return Ok(());
    }
    // It exists, yet was not listed: another member has just created it, or it is a stranger's.
    let name = seat.blank.name();
    match me.leases.get(name).await? {
        Some(record) if record.label(GROUP_LABEL) != Some(group) => {
            let lease = me.leases.describe(name);
            let message = format!("{lease} lacks the label {GROUP_LABEL}={group}");
            Err(Error::new(ErrorKind::Config, message).hint("delete it, or choose another name"))
        }
        _ => Ok(()),
    }
}
