//! A controller as a user would write it, on the public API alone: a janitor that deletes objects
//! whose time has passed, and counts its deletions in a ConfigMap of each workspace.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kcp_kube::controller::{Action, Controller, Failure};
use kcp_kube::testing::{self, Claim, Crd, ExportSpec, Fault, Kcp, Verb};
use kcp_kube::{BoxError, Client, Key, Object, Outcome, Source};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

const EXPIRES: &str = "janitor.example.io/expires";
const WIDGETS: &str = "widgets.example.io";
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
    Crd::new("example.io", "widgets", "Widget").versions([version])
}

fn widget(version: &str, name: &str, expires: &str) -> Value {
    json!({
        "apiVersion": format!("example.io/{version}"), "kind": "Widget",
        "metadata": {"name": name, "annotations": {EXPIRES: expires}},
    })
}

fn names(workspace: &testing::Workspace) -> Vec<Value> {
    let widgets = workspace.list(WIDGETS).unwrap();
    widgets
        .iter()
        .map(|widget| widget["metadata"]["name"].clone())
        .collect()
}

fn tally(workspace: &testing::Workspace) -> Option<u64> {
    let tally = workspace.get("configmaps", "default/janitor").ok()?;
    tally["data"]["deleted"].as_str()?.parse().ok()
}

async fn until(what: &str, holds: impl Fn() -> bool) {
    let poll = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), poll)
        .await
        .expect(what);
}

#[tokio::test]
async fn deletes_and_counts_in_workspaces_at_different_versions() -> Result<(), BoxError> {
    let kcp = Kcp::start().await?;
    let soon = Timestamp::now() + SignedDuration::from_secs(1);
    let mut teams = Vec::new();
    for (version, expired) in [("v1", 1), ("v2", 8)] {
        let team = kcp.create_workspace(version)?;
        team.install(crd(version))?;
        for n in 0..expired {
            team.create(widget(version, &format!("expired-{n}"), PAST))?;
        }
        team.create(widget(version, "soon", &soon.to_string()))?;
        team.create(widget(version, "later", FUTURE))?;
        team.create(widget(version, "malformed", "tomorrow"))?;
        teams.push((team, expired + 1));
    }

    let _janitor = start(kcp.client()?);
    for (team, deleted) in &teams {
        until("all are counted", || tally(team) == Some(*deleted)).await;
        assert!(Timestamp::now() >= soon);
        assert_eq!(names(team), ["later", "malformed"]);
    }
    Ok(())
}

#[tokio::test]
async fn spares_what_changed_since_it_was_seen() -> Result<(), BoxError> {
    let kcp = Kcp::start().await?;
    let team = kcp.create_workspace("team")?;
    team.install(crd("v2"))?;
    for name in ["extended", "pardoned", "recreated", "untouched"] {
        team.create(widget("v2", name, PAST))?;
    }
    let client = kcp.client()?;
    let widgets = client.informer(WIDGETS).start()?;
    widgets.synced().await?;
    let seen = widgets.store().list();

    let expiry = |value: Value| json!({"metadata": {"annotations": {EXPIRES: value}}});
    team.patch(WIDGETS, "default/extended", expiry(FUTURE.into()))?;
    team.patch(WIDGETS, "default/pardoned", expiry(Value::Null))?;
    team.delete(WIDGETS, "default/recreated")?;
    team.create(widget("v2", "recreated", FUTURE))?;

    let janitor = Janitor::new(client);
    for widget in &seen {
        let action = janitor.reconcile(&widget.key(), Some(widget)).await;
        assert_eq!(action.unwrap(), Action::await_change());
    }
    assert_eq!(names(&team), ["extended", "pardoned", "recreated"]);
    assert_eq!(tally(&team), Some(1));
    Ok(())
}

#[tokio::test]
async fn counts_once_when_the_reply_to_the_count_is_lost() -> Result<(), BoxError> {
    let kcp = Kcp::start().await?;
    let team = kcp.create_workspace("team")?;
    team.install(crd("v1"))?;
    let janitor = Janitor::new(kcp.client()?);
    let _running = AbortOnDropHandle::new(tokio::spawn(janitor.clone().run(WIDGETS)));

    for (verb, deleted) in [(Verb::Create, 1), (Verb::Update, 2)] {
        let lost = kcp.inject(
            Fault::lost_reply()
                .on_verb(verb)
                .on_resource("configmaps")
                .times(1),
        );
        team.create(widget("v1", "a", PAST))?;
        until("the count is settled", || {
            lost.fired() == 1 && janitor.uncounted.lock().is_empty()
        })
        .await;
        assert_eq!(tally(&team), Some(deleted));
    }
    Ok(())
}

#[tokio::test]
async fn serves_a_providers_consumers_on_two_shards() -> Result<(), BoxError> {
    let kcp = Kcp::start().await?;
    let provider = kcp.create_workspace("provider")?;
    let spec = ExportSpec::new("widgets").resource(crd("v1"));
    let export = provider.export(spec.claim(Claim::new("", "configmaps")))?;
    let stranger = kcp.create_workspace("stranger")?;
    stranger.install(crd("v1"))?;
    stranger.create(widget("v1", "own", PAST))?;

    // It starts before the slice has any URL.
    let client = Client::from_config(provider.provider_config())?;
    let _janitor = start(client.with_source(Source::endpoint_slice("widgets"))?);

    let shard = kcp.add_shard("second").await?;
    for consumer in [
        kcp.create_workspace("near")?,
        shard.create_workspace("far")?,
    ] {
        consumer.bind(&export)?;
        for (name, expires) in [("later", FUTURE), ("a", PAST), ("b", PAST)] {
            consumer.create(widget("v1", name, expires))?;
        }
        until("both are counted", || tally(&consumer) == Some(2)).await;
        assert_eq!(names(&consumer), ["later"]);
    }
    assert_eq!(names(&stranger), ["own"]);
    assert_eq!(tally(&stranger), None);
    Ok(())
}
