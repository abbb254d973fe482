//! On the embedded and the real servers. A kube-apiserver has no admission for these labels, so
//! there the reconciler alone is what sets them.

use crate::claims::{claim_labels, repair};
use crate::support::{self, Space, World, eventually, unique, widget_crd};
use kcp_kube::{
    Client,
    claims::{Claims, Problem, ProblemKind, label_key},
    testing::Crd,
};
use serde_json::{Value, json};
use std::time::Duration;
use tokio::sync::OnceCell;

support::scenarios!(
    follows_bindings_and_objects,
    converges_after_abrupt_stops,
    retries_and_reports_a_failed_patch
);

const APIS: &str = "/apis/apis.kcp.io/v1alpha2";
const VERSIONS: [&str; 2] = ["v1", "v2"];

/// Two workspaces that serve widgets at different versions, and an export to bind in them.
struct Stage {
    world: World,
    export: String,
}

impl Stage {
    async fn new(world: World) -> Self {
        static BINDINGS_SERVED: OnceCell<()> = OnceCell::const_new();
        let export = unique("export-");
        let provider = world.workspace(0);
        if provider.get(&format!("{APIS}/apiexports")).await.is_some() {
            let object = json!({"apiVersion": "apis.kcp.io/v1alpha2", "kind": "APIExport", "metadata": {"name": export}});
            provider.create(&format!("{APIS}/apiexports"), object).await;
        } else {
            // At kcp's two versions, since other tests share these servers.
            let crd = Crd::new("apis.kcp.io", "apibindings", "APIBinding")
                .versions(["v1alpha2", "v1alpha1"])
                .cluster_scoped();
            let install = async || {
                world.workspace(0).install(crd.to_json()).await;
                world.workspace(1).install(crd.to_json()).await;
            };
            BINDINGS_SERVED.get_or_init(install).await;
        }
        for (index, version) in VERSIONS.into_iter().enumerate() {
            world
                .workspace(index)
                .install(widget_crd(world.group(), version, &[version]))
                .await;
        }
        Self { world, export }
    }

    async fn claims(&self) -> Claims {
        let client = Client::from_config(self.world.config()).unwrap();
        Claims::builder(&client)
            .include(&self.world.widgets())
            .start()
            .await
            .unwrap()
    }

    fn widgets(&self, index: usize) -> (&Space, String) {
        let (group, namespace) = (self.world.group(), self.world.namespace());
        (
            self.world.workspace(index),
            format!(
                "/apis/{group}/{}/namespaces/{namespace}/widgets",
                VERSIONS[index]
            ),
        )
    }

    async fn create(&self, index: usize, name: &str, tier: &str) {
        let (space, path) = self.widgets(index);
        let widget = json!({
            "apiVersion": format!("{}/{}", self.world.group(), VERSIONS[index]), "kind": "Widget",
            "metadata": {"name": name, "labels": {"tier": tier}}, "spec": {"size": 7},
        });
        space.create(&path, widget).await;
    }

    async fn set_tier(&self, index: usize, name: &str, tier: &str) {
        let (space, path) = self.widgets(index);
        let patch = json!({"metadata": {"labels": {"tier": tier}}});
        space.merge_admitted(&format!("{path}/{name}"), patch).await;
    }

    /// Binds, or changes the binding, with one claim on widgets.
    async fn claim(&self, index: usize, state: &str, selector: Value) {
        let (space, provider) = (
            self.world.workspace(index),
            self.world.workspace(0).cluster(),
        );
        let claim = json!({"group": self.world.group(), "resource": "widgets", "verbs": ["*"], "state": state, "selector": selector});
        let binding = json!({
            "apiVersion": "apis.kcp.io/v1alpha2", "kind": "APIBinding", "metadata": {"name": self.export},
            "spec": {"reference": {"export": {"path": provider, "name": self.export}}, "permissionClaims": [claim]},
            "status": {"apiExportClusterName": provider},
        });
        let path = format!("{APIS}/apibindings/{}", self.export);
        match space.get(&path).await {
            Some(_) => space.merge(&path, binding).await,
            None => space.create(&format!("{APIS}/apibindings"), binding).await,
        };
    }

    /// Waits until exactly the widgets `expected`, as `workspace/name`, have the export's label.
    async fn expect(&self, expected: &[impl AsRef<str>]) {
        let key = label_key(self.world.workspace(0).cluster(), &self.export);
        let expected = Vec::from_iter(expected.iter().map(AsRef::as_ref));
        eventually(&format!("labels on {expected:?}"), async || {
            let mut labelled = Vec::new();
            for index in 0..2 {
                let (space, path) = self.widgets(index);
                for widget in support::elements(&space.get(&path).await.unwrap()["items"]) {
                    assert_eq!(widget["spec"]["size"], 7);
                    if claim_labels(widget).contains_key(&key) {
                        labelled.push(format!(
                            "{index}/{}",
                            support::text(&widget["metadata"]["name"])
                        ));
                    }
                }
            }
            (labelled == expected).then_some(())
        })
        .await;
    }
}

fn tier(tier: &str) -> Value {
    json!({"matchLabels": {"tier": tier}})
}

async fn follows_bindings_and_objects(world: World) {
    let stage = Stage::new(world).await;
    for index in 0..2 {
        stage.create(index, "a", "gold").await;
        stage.create(index, "b", "tin").await;
    }
    let claims = stage.claims().await;
    let _running = repair(&claims);

    stage.claim(1, "Accepted", json!({"matchAll": true})).await;
    stage.expect(&["1/a", "1/b"]).await;
    stage.claim(0, "Accepted", tier("gold")).await;
    stage.expect(&["0/a", "1/a", "1/b"]).await;
    stage.claim(0, "Accepted", tier("tin")).await;
    stage.expect(&["0/b", "1/a", "1/b"]).await;

    stage.create(0, "c", "tin").await;
    stage.set_tier(0, "b", "gold").await;
    stage.expect(&["0/c", "1/a", "1/b"]).await;

    stage.claim(0, "Rejected", tier("tin")).await;
    stage.expect(&["1/a", "1/b"]).await;
    stage
        .world
        .workspace(1)
        .delete(&format!("{APIS}/apibindings/{}", stage.export))
        .await;
    stage.expect(&[""; 0]).await;

    for request in stage
        .world
        .requests()
        .iter()
        .filter(|request| request.method == "PATCH")
    {
        let index = usize::from(request.path.contains(stage.world.workspace(1).cluster()));
        assert!(
            request.path.contains(&stage.widgets(index).1),
            "{}",
            request.path
        );
    }
}

async fn converges_after_abrupt_stops(world: World) {
    let stage = Stage::new(world).await;
    let mut random = fastrand::Rng::with_seed(5);
    let tiers = ["gold", "tin"];
    let (mut claimed, mut widgets) = ([0; 2], [[0; 8]; 2]);
    for index in 0..2 {
        for name in 0..8 {
            stage.create(index, &format!("w{name}"), tiers[0]).await;
        }
        stage.claim(index, "Accepted", tier(tiers[0])).await;
    }
    for _ in 0..12 {
        let running = repair(&stage.claims().await);
        for _ in 0..3 {
            let (index, name, pick) = (random.usize(..2), random.usize(..8), random.usize(..2));
            if random.bool() {
                widgets[index][name] = pick;
                stage
                    .set_tier(index, &format!("w{name}"), tiers[pick])
                    .await;
            } else {
                claimed[index] = pick;
                stage.claim(index, "Accepted", tier(tiers[pick])).await;
            }
        }
        // This picks the moment of the stop; it waits for nothing.
        tokio::time::sleep(Duration::from_millis(random.u64(..150))).await;
        drop(running);
    }
    let claims = stage.claims().await;
    let _running = repair(&claims);
    let all = (0..2).flat_map(|index| (0..8).map(move |name| (index, name)));
    let expected = all.filter(|(index, name)| widgets[*index][*name] == claimed[*index]);
    stage
        .expect(&Vec::from_iter(
            expected.map(|(index, name)| format!("{index}/w{name}")),
        ))
        .await;
}

async fn retries_and_reports_a_failed_patch(world: World) {
    let stage = Stage::new(world).await;
    stage.create(0, "a", "gold").await;
    stage.create(1, "a", "gold").await;
    let broken = stage.world.workspace(1).cluster().to_owned();
    let refused = broken.clone();
    stage.world.tap().inject(move |request| {
        (request.method == "PATCH" && request.path.contains(&refused))
            .then_some(support::Fault::status(403))
    });
    let claims = stage.claims().await;
    let _running = repair(&claims);
    stage.claim(0, "Accepted", tier("gold")).await;
    stage.claim(1, "Accepted", tier("gold")).await;

    let failed = || {
        claims
            .problems()
            .into_iter()
            .find(|problem| problem.kind() == ProblemKind::Failed)
    };
    // On kcp a patch in the other workspace may lose a race with kcp's own labeller.
    let refusal = async || {
        let is_refusal = |it: &Problem| {
            it.error()
                .is_some_and(|error| error.status_code() == Some(403))
        };
        claims.problems().into_iter().find(is_refusal)
    };
    let problem = eventually("the failure", refusal).await;
    let binding = problem.binding().unwrap();
    assert_eq!(
        (binding.cluster().as_str(), binding.name()),
        (broken.as_str(), stage.export.as_str())
    );
    assert_eq!(problem.kind(), ProblemKind::Failed);
    stage.expect(&["0/a"]).await;

    stage.world.tap().heal();
    stage.expect(&["0/a", "1/a"]).await;
    eventually("no failure", async || failed().is_none().then_some(())).await;
}
