//! A controller as a user would write it, on the public API alone: a janitor that deletes objects
//! whose time has passed, and counts its deletions in a ConfigMap of each workspace.

use std::{collections::HashMap, sync::Arc};

use crate::support::{Space, World, eventually, kcp_scenarios, only};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kcp_kube::controller::{Action, Controller, Failure};
use kcp_kube::testing::{Claim, Crd, ExportSpec, Fault, Verb};
use kcp_kube::{BoxError, Client, Key, Object, Outcome, Source};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

kcp_scenarios!(
    deletes_and_counts_in_workspaces_at_different_versions,
    spares_what_changed_since_it_was_seen,
    serves_a_providers_consumers_on_two_shards,
);

const EXPIRES: &str = "janitor.example.io/expires";
const WIDGETS: &str = "widgets.janitor.example.io";
const PAST: &str = "2001-01-01T00:00:00Z";
const FUTURE: &str = "2999-01-01T00:00:00Z";
/// How many UIDs a tally remembers, so that a repeated write counts no deletion twice.
const RECENT: usize = 64;

struct Janitor {
    client: Client,
    /// Deleted and not yet counted. The retry of a reconcile no longer finds these in the store.
    uncounted: Mutex<HashMap<Key, Object>>,
}

impl Janitor {
    fn new(client: Client) -> Arc<Self> {
        Arc::new(Self {
            client,
            uncounted: Mutex::default(),
        })
    }

    async fn run(self: Arc<Self>, resource: &str) -> kcp_kube::Result<()> {
        Controller::new(self.client.informer(resource).start()?)
            .run(move |request| {
                let janitor = self.clone();
                async move { janitor.reconcile(request.key(), request.object()).await }
            })
            .await
    }

    async fn reconcile(&self, key: &Key, object: Option<&Object>) -> Result<Action, Failure> {
        self.count(key).await?;
        let Some(object) = object.filter(|object| !object.is_deleting()) else {
            return Ok(Action::await_change());
        };
        let Some(expires) = object.annotation(EXPIRES) else {
            return Ok(Action::await_change());
        };
        let expires: Timestamp = expires.parse().map_err(Failure::terminal)?;
        let left = expires.duration_since(Timestamp::now());
        if left.is_positive() {
            return Ok(Action::requeue(left.unsigned_abs()));
        }
        let written = self.client.delete(object).if_unchanged().await?;
        if matches!(written.outcome(), Outcome::Deleted | Outcome::Deleting) {
            self.uncounted.lock().insert(key.clone(), object.clone());
            self.count(key).await?;
        }
        Ok(Action::await_change())
    }

    /// Adds the key's uncounted deletion, if any, to its workspace's tally.
    async fn count(&self, key: &Key) -> Result<(), Failure> {
        let Some(deleted) = self.uncounted.lock().get(key).cloned() else {
            return Ok(());
        };
        let workspace = self.client.workspace_of(&deleted);
        let uid = deleted.uid();
        let tally = workspace
            .get("configmaps", Some("default"), "janitor")
            .await?;
        let written = match tally.found() {
            Some(tally) => {
                self.client
                    .update(&tally, |tally, _| add(tally, uid))
                    .await?
            }
            None => {
                let first = json!({
                    "apiVersion": "v1", "kind": "ConfigMap",
                    "metadata": {"namespace": "default", "name": "janitor"},
                    "data": {"deleted": "1", "recent": uid},
                });
                // Losing the race to create it is an error, and the retry finds it.
                workspace.create("configmaps", &first).await?
            }
        };
        match written.outcome() {
            Outcome::Created | Outcome::Updated | Outcome::Unchanged => {
                self.uncounted.lock().remove(key);
                Ok(())
            }
            other => Err(format!("the tally is {other}").into()),
        }
    }
}

fn add(tally: &mut Value, uid: &str) -> Result<(), BoxError> {
    let field = |name: &str| tally["data"][name].as_str();
    let recent: Vec<_> = field("recent")
        .unwrap_or_default()
        .split_whitespace()
        .collect();
    if !recent.contains(&uid) {
        let deleted = field("deleted")
            .unwrap_or("0")
            .parse::<u64>()?
            .saturating_add(1);
        let recent: Vec<_> = [uid].into_iter().chain(recent).take(RECENT).collect();
        tally["data"] = json!({"deleted": deleted.to_string(), "recent": recent.join(" ")});
    }
    Ok(())
}

fn start(client: Client) -> AbortOnDropHandle<()> {
    let run = Janitor::new(client).run(WIDGETS);
    AbortOnDropHandle::new(tokio::spawn(async { run.await.unwrap() }))
}

fn crd(version: &str) -> Crd {
    Crd::new("janitor.example.io", "widgets", "Widget").versions([version])
}

fn widget(version: &str, name: &str, expires: &str) -> Value {
    json!({
        "apiVersion": format!("janitor.example.io/{version}"), "kind": "Widget",
        "metadata": {"name": name, "annotations": {EXPIRES: expires}},
    })
}

/// The shard's admin, kept to these workspaces.
fn admin<'a>(world: &World, spaces: impl IntoIterator<Item = &'a Space>) -> Client {
    Client::from_config(world.config())
        .unwrap()
        .with_cluster_filter(only(spaces))
}

async fn team(world: &World, version: &str) -> Space {
    let team = world.new_workspace().await;
    team.install(crd(version).to_json()).await;
    team
}

async fn names(space: &Space) -> Vec<Value> {
    let widgets = space.objects(WIDGETS).await;
    widgets
        .iter()
        .map(|widget| widget["metadata"]["name"].clone())
        .collect()
}

async fn tally(space: &Space) -> Option<u64> {
    let tally = space.object("configmaps", "janitor").await?;
    tally["data"]["deleted"].as_str()?.parse().ok()
}

async fn counted(space: &Space, deleted: u64) {
    eventually("all to be counted", async || {
        tally(space).await.filter(|count| *count == deleted)
    })
    .await;
}

async fn deletes_and_counts_in_workspaces_at_different_versions(world: World) {
    let (one, two) = tokio::join!(team(&world, "v1"), team(&world, "v2"));
    let teams = [(&one, "v1", 1), (&two, "v2", 8)];
    let soon = Timestamp::now() + SignedDuration::from_secs(1);
    for (team, version, expired) in teams {
        for n in 0..expired {
            team.add(widget(version, &format!("expired-{n}"), PAST))
                .await;
        }
        team.add(widget(version, "soon", &soon.to_string())).await;
        team.add(widget(version, "later", FUTURE)).await;
        team.add(widget(version, "malformed", "tomorrow")).await;
    }

    let _janitor = start(admin(&world, [&one, &two]));
    for (team, _, expired) in teams {
        counted(team, expired + 1).await;
        assert!(Timestamp::now() >= soon);
        assert_eq!(names(team).await, ["later", "malformed"]);
    }
}

async fn spares_what_changed_since_it_was_seen(world: World) {
    let team = team(&world, "v2").await;
    for name in ["extended", "pardoned", "recreated", "untouched"] {
        team.add(widget("v2", name, PAST)).await;
    }
    let client = admin(&world, [&team]);
    let widgets = client.informer(WIDGETS).start().unwrap();
    let all = async || Some(widgets.store().list()).filter(|seen| seen.len() == 4);
    let seen = eventually("all four", all).await;

    let expiry = |value: Value| json!({"metadata": {"annotations": {EXPIRES: value}}});
    team.patch(WIDGETS, "extended", expiry(FUTURE.into())).await;
    team.patch(WIDGETS, "pardoned", expiry(Value::Null)).await;
    team.remove(WIDGETS, "recreated").await;
    team.add(widget("v2", "recreated", FUTURE)).await;

    let janitor = Janitor::new(client);
    for widget in &seen {
        let action = janitor.reconcile(&widget.key(), Some(widget)).await;
        assert_eq!(action.unwrap(), Action::await_change());
    }
    assert_eq!(names(&team).await, ["extended", "pardoned", "recreated"]);
    assert_eq!(tally(&team).await, Some(1));
}

#[tokio::test]
async fn counts_once_when_the_reply_to_the_count_is_lost() {
    let world = World::empty_embedded().await;
    let (kcp, team) = (world.kcp().unwrap(), team(&world, "v1").await);
    let janitor = Janitor::new(kcp.client().unwrap());
    let _running = AbortOnDropHandle::new(tokio::spawn(janitor.clone().run(WIDGETS)));

    for (verb, deleted) in [(Verb::Create, 1), (Verb::Update, 2)] {
        let lost = kcp.inject(
            Fault::lost_reply()
                .on_verb(verb)
                .on_resource("configmaps")
                .times(1),
        );
        team.add(widget("v1", "a", PAST)).await;
        eventually("the count to be settled", async || {
            (lost.fired() == 1 && janitor.uncounted.lock().is_empty()).then_some(())
        })
        .await;
        assert_eq!(tally(&team).await, Some(deleted));
    }
}

async fn serves_a_providers_consumers_on_two_shards(world: World) {
    let (provider, stranger) = tokio::join!(world.new_workspace(), team(&world, "v1"));
    let spec = ExportSpec::new("widgets").resource(crd("v1"));
    let export = provider
        .export(spec.claim(Claim::new("", "configmaps")))
        .await;
    stranger.add(widget("v1", "own", PAST)).await;

    // It starts before the slice has any URL.
    let client = Client::from_config(world.provider_config(&provider).await).unwrap();
    let _janitor = start(
        client
            .with_source(Source::endpoint_slice("widgets"))
            .unwrap(),
    );

    for shard in 0..2 {
        let consumer = world.new_workspace_on(shard).await;
        consumer.bind(&export).await;
        for (name, expires) in [("later", FUTURE), ("a", PAST), ("b", PAST)] {
            consumer.add(widget("v1", name, expires)).await;
        }
        counted(&consumer, 2).await;
        assert_eq!(names(&consumer).await, ["later"]);
    }
    assert_eq!(names(&stranger).await, ["own"]);
    assert_eq!(tally(&stranger).await, None);
}
