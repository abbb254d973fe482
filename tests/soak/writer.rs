//! Writers, and what their writes must leave behind.
//!
//! An update adds one to `spec.size` and to the writer's own counter on the object, so repeating
//! or losing one shows. Every write also leaves the UID of the object that it was meant for.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use fastrand::Rng;
use kcp_kube::{Client, ErrorKind, Object, Outcome, Patch, Result, Store, Written};
use serde_json::{Value, json};

use crate::support::text;

const ADDRESSEE: &str = "meant-for";

pub(crate) struct Writer {
    counter: String,
    client: Client,
    store: Store,
    random: Rng,
    /// What this writer's counter can be, by UID. Only an uncertain write makes that a choice.
    counts: HashMap<String, RangeInclusive<u64>>,
    outcomes: BTreeMap<String, u64>,
}

fn count(annotation: &Value) -> u64 {
    annotation
        .as_str()
        .map_or(0, |count| count.parse().unwrap())
}

impl Writer {
    pub(crate) fn new(index: usize, client: &Client, store: Store, random: Rng) -> Self {
        let (counts, outcomes) = Default::default();
        Self {
            counter: format!("count-{index}"),
            client: client.clone(),
            store,
            random,
            counts,
            outcomes,
        }
    }

    pub(crate) async fn run(&mut self, goes_on: impl Fn() -> bool) {
        while goes_on() {
            let Some(widget) = self.random.choice(self.store.list()) else {
                panic!("the store is empty, and the server never was");
            };
            let result = match self.random.u32(..4) {
                0 => {
                    let edit = self
                        .client
                        .edit_metadata(&widget)
                        .label(ADDRESSEE, widget.uid());
                    edit.label("nonce", self.random.u32(..).to_string()).await
                }
                1 => {
                    let patch = Patch::merge("v1", json!({"status": {"phase": widget.uid()}}));
                    self.client
                        .patch(&widget, patch.or_version("v2"))
                        .status()
                        .await
                }
                _ => self.increment(&widget).await,
            };
            let outcome = match result {
                Ok(written) => {
                    written.parse().iter().for_each(check_object);
                    written.outcome().to_string()
                }
                Err(error) => {
                    assert!(error.is_retryable(), "{error:?}");
                    format!("{:?}", error.kind())
                }
            };
            *self.outcomes.entry(outcome).or_default() += 1;
        }
    }

    async fn increment(&mut self, widget: &Object) -> Result<Written> {
        let counter = &self.counter;
        let update = self.client.update(widget, |json, _| {
            json["spec"]["size"] = (json["spec"]["size"].as_u64().unwrap() + 1).into();
            json["metadata"]["labels"][ADDRESSEE] = widget.uid().into();
            let own = &mut json["metadata"]["annotations"][counter];
            *own = (count(own) + 1).to_string().into();
            Ok(())
        });
        let result = update.await;
        let possible = self.counts.entry(widget.uid().to_owned()).or_insert(0..=0);
        match &result {
            Ok(written) if written.outcome() == Outcome::Updated => {
                let now =
                    count(&written.parse::<Value>().unwrap()["metadata"]["annotations"][counter]);
                assert!(
                    possible.contains(&(now - 1)),
                    "{counter} went from {possible:?} to {now}"
                );
                *possible = now..=now;
            }
            Err(error) if error.kind() == ErrorKind::Uncertain => {
                *possible = *possible.start()..=possible.end() + 1;
            }
            _ => {}
        }
        result
    }

    /// `objects` are all that exist.
    pub(crate) fn check_counts(&mut self, objects: &[Value]) {
        let mut counts = std::mem::take(&mut self.counts);
        for metadata in objects.iter().map(|object| &object["metadata"]) {
            let uid = text(&metadata["uid"]);
            let possible = counts.remove(uid).unwrap_or(0..=0);
            let found = count(&metadata["annotations"][&self.counter]);
            assert!(
                possible.contains(&found),
                "{} is {found}, not {possible:?}",
                self.counter
            );
            self.counts.insert(uid.to_owned(), possible);
        }
    }
}

pub(crate) fn check_addressee(object: &Object) {
    let addressee = object.label(ADDRESSEE);
    assert!(
        addressee.is_none_or(|uid| uid == object.uid()),
        "{object:?} got another's write"
    );
}

pub(crate) fn check_object(object: &Value) {
    let metadata = &object["metadata"];
    for addressee in [&metadata["labels"][ADDRESSEE], &object["status"]["phase"]] {
        assert!(
            addressee.is_null() || *addressee == metadata["uid"],
            "another's write: {object}"
        );
    }
    // The reply to a metadata edit has no spec.
    if let Some(size) = object["spec"]["size"].as_u64() {
        let annotations = metadata["annotations"].as_object().into_iter().flatten();
        let counters = annotations.filter(|(key, _)| key.starts_with("count-"));
        assert_eq!(
            counters.map(|(_, value)| count(value)).sum::<u64>(),
            size,
            "{object}"
        );
    }
}

pub(crate) fn outcomes(writers: &[Writer]) -> BTreeMap<&str, u64> {
    let mut total = BTreeMap::new();
    for (outcome, times) in writers.iter().flat_map(|writer| &writer.outcomes) {
        *total.entry(outcome.as_str()).or_default() += times;
    }
    total
}
