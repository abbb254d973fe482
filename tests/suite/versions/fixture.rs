//! Widgets whose v1 has `spec.size`, on their way to a v2.

use crate::support::{APPLY, Export, Reply, Space, World, elements, eventually, text};
use kcp_kube::testing::{self, Crd, ExportSpec, Kcp, Workspace};
use kcp_kube::versions::{
    BlockerKind, Census, Definition, Migration, MigrationEvent, MigrationReport, MigrationResult,
    Versions,
};
use kcp_kube::{Client, Source};
use serde_json::{Value, json};

/// On a server of the test's own.
pub(crate) const GROUP: &str = "example.io";
pub(crate) const WIDGETS: &str = "widgets.example.io";
pub(crate) const ANNOTATION: &str = "kcp.io/original-api-version";
pub(crate) const BINDING: &str = "/apis/apis.kcp.io/v1alpha2/apibindings/widgets";
pub(crate) const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// Both the spec and the status have these fields.
pub(crate) fn schema(fields: &[&str]) -> Value {
    let fields = fields
        .iter()
        .map(|field| (*field, json!({"type": "integer"})));
    let part = json!({"type": "object", "properties": Value::from_iter(fields)});
    json!({"type": "object", "properties": {"spec": part, "status": part}})
}

pub(crate) fn v1(group: &str) -> Crd {
    Crd::new(group, "widgets", "Widget")
        .status()
        .schema("v1", schema(&["size"]))
}

/// Both versions, of which v2 has these fields and is stored.
pub(crate) fn v2(group: &str, fields: &[&str]) -> Crd {
    v1(group)
        .versions(["v1", "v2"])
        .storage("v2")
        .schema("v2", schema(fields))
}

pub(crate) fn only_v2(group: &str, fields: &[&str]) -> Crd {
    v2(group, fields).versions(["v2"])
}

pub(crate) fn definition(crd: &Crd) -> Definition {
    Definition::new(&crd.to_json()).unwrap()
}

pub(crate) fn widget(group: &str, name: &str) -> Value {
    json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": {"name": name}, "spec": {"size": 3}})
}

pub(crate) fn path(group: &str, version: &str) -> String {
    format!("/apis/{group}/{version}/namespaces/default/widgets")
}

/// The widgets of one workspace or plain cluster, as its tenant uses them.
#[derive(Clone)]
pub(crate) struct Tenant {
    pub(crate) space: Space,
    pub(crate) group: String,
}

impl Tenant {
    pub(crate) fn new(space: &Space, group: &str) -> Self {
        Self {
            space: space.clone(),
            group: group.to_owned(),
        }
    }

    /// With a CRD at v1, and the widgets `a` and `b`.
    pub(crate) async fn with_crd(space: &Space, group: &str) -> Self {
        space.install(v1(group).to_json()).await;
        Self::new(space, group).with(["a", "b"]).await
    }

    /// The same, as a new workspace that is bound to `export`.
    pub(crate) async fn bound(world: &World, export: &Export, shard: usize) -> Self {
        let space = world.new_workspace_on(shard).await;
        space.bind(export).await;
        Self::new(&space, world.group()).with(["a", "b"]).await
    }

    pub(crate) async fn with(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        for name in names {
            self.apply("v1", name.as_ref(), json!({"size": 3}))
                .await
                .ok();
        }
        self
    }

    pub(crate) fn at(&self, version: &str, name: &str) -> String {
        format!("{}/{name}", path(&self.group, version))
    }

    pub(crate) async fn apply(&self, version: &str, name: &str, spec: Value) -> Reply {
        let api_version = format!("{}/{version}", self.group);
        let body = json!({"apiVersion": api_version, "kind": "Widget", "metadata": {"name": name}, "spec": spec});
        let path = format!("{}?fieldManager=tenant", self.at(version, name));
        self.space.raw("PATCH", &path, APPLY, body).await
    }

    pub(crate) async fn get(&self, version: &str, name: &str) -> Value {
        self.space.get(&self.at(version, name)).await.expect(name)
    }

    pub(crate) async fn merge(&self, version: &str, name: &str, patch: Value) -> Value {
        self.space.merge(&self.at(version, name), patch).await
    }

    /// Stores the annotation, as a controller does that writes back what a wildcard showed it.
    pub(crate) async fn forge(&self, name: &str, claimed: &str) {
        let annotations = json!({ANNOTATION: format!("{}/{claimed}", self.group)});
        self.merge(
            "v1",
            name,
            json!({"metadata": {"annotations": annotations}}),
        )
        .await;
    }

    pub(crate) async fn install(&self, crd: Crd) {
        self.space.install(crd.to_json()).await;
    }

    /// The version of each widget in etcd, by the word of its shard, whose admin `space` is.
    pub(crate) async fn stored(&self) -> Vec<String> {
        let url = self.space.url();
        let shard = self.space.at(url.rsplit_once("/clusters/").unwrap().0);
        let path = format!("/clusters/*/apis/{}/v1/widgets", self.group);
        let accept = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
        let list = eventually("the shard's list", async || {
            Some(shard.read(&path, accept).await).filter(|reply| reply.status == 200)
        });
        let list = list.await.json();
        let all = elements(&list["items"])
            .iter()
            .map(|it| &it["metadata"]["annotations"]);
        let own = all.filter(|it| it["kcp.io/cluster"] == self.space.cluster());
        own.map(|it| text(&it[ANNOTATION]).replace(&format!("{}/", self.group), ""))
            .collect()
    }
}

/// An export at v1 in a new workspace.
pub(crate) async fn export(world: &World) -> Export {
    let spec = ExportSpec::new("widgets").resource(v1(world.group()));
    world.new_workspace().await.export(spec).await
}

/// Changes the export, and waits until these consumers have followed.
pub(crate) async fn publish(export: &Export, crd: Crd, consumers: &[&Tenant]) {
    let spec = ExportSpec::new("widgets").resource(crd);
    export.workspace().export(spec).await;
    for consumer in consumers {
        consumer.space.bind(export).await;
    }
}

/// The root shard's admin, through the world's tap.
pub(crate) fn tapped(world: &World) -> Versions {
    Versions::new(
        &Client::from_config(world.config()).unwrap(),
        world.widgets(),
    )
    .unwrap()
}

/// The admin of all shards.
pub(crate) async fn admin(world: &World) -> Client {
    let builder = Client::builder().endpoint_config(world.shard_config(1).await);
    let client = builder.config(world.shard_config(0).await).unwrap();
    client.with_source(Source::shards()).unwrap()
}

pub(crate) async fn provider(world: &World, export: &Export) -> Client {
    let client = Client::from_config(world.provider_config(export.workspace()).await).unwrap();
    client
        .with_source(Source::endpoint_slice("widgets"))
        .unwrap()
}

pub(crate) fn stored(census: &Census) -> Vec<(&str, usize)> {
    Vec::from_iter(census.stored())
}

pub(crate) fn blockers(census: &Census) -> Vec<BlockerKind> {
    census.blockers("v1").iter().map(|it| it.kind()).collect()
}

/// The report, and `a migrated` or `a failed: why` for each object, in order.
pub(crate) async fn run(migration: Migration) -> (MigrationReport, Vec<String>) {
    run_observed(migration, |_| {}).await
}

pub(crate) async fn run_observed(
    migration: Migration,
    mut observe: impl FnMut(&MigrationEvent) + Send,
) -> (MigrationReport, Vec<String>) {
    let mut lines = Vec::new();
    let report = migration.run(|event| {
        observe(&event);
        if let MigrationEvent::Finished(object, _, result) = event {
            lines.push(match result {
                MigrationResult::Failed(error) => format!("{} failed: {error}", object.name()),
                result => format!("{} {result:?}", object.name()).to_lowercase(),
            });
        }
    });
    let report = report.await.unwrap();
    lines.sort();
    (report, lines)
}

/// Runs `meddle` between the migration's first list and its first write.
pub(crate) async fn run_interrupted(
    migration: Migration,
    meddle: impl AsyncFnOnce() + Send,
) -> (MigrationReport, Vec<String>) {
    let mut meddle = Some(meddle);
    run_observed(migration, |event| {
        if let Some(meddle) = meddle.take_if(|_| matches!(event, MigrationEvent::Found(_))) {
            tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(meddle()));
        }
    })
    .await
}

#[track_caller]
pub(crate) fn assert_says(what: impl std::fmt::Debug, part: &str) {
    let said = format!("{what:?}");
    assert!(said.contains(part), "{part:?} in {said}");
}

/// An embedded server with an export at v1, and a consumer with the widgets `a` and `b`.
pub(crate) struct Embedded {
    pub(crate) kcp: Kcp,
    pub(crate) export: testing::Export,
    pub(crate) tenant: Workspace,
}

impl Embedded {
    pub(crate) async fn start() -> Self {
        let kcp = Kcp::start_strict().await.unwrap();
        let spec = ExportSpec::new("widgets").resource(v1(GROUP));
        let export = kcp
            .create_workspace("provider")
            .unwrap()
            .export(spec)
            .unwrap();
        let tenant = kcp.create_workspace("tenant").unwrap();
        let embedded = Self {
            kcp,
            export,
            tenant,
        };
        embedded.settle_in(&embedded.tenant);
        embedded
    }

    /// Makes `workspace` such a consumer.
    pub(crate) fn settle_in(&self, workspace: &Workspace) {
        workspace.bind(&self.export).unwrap();
        for name in ["a", "b"] {
            workspace.create(widget(GROUP, name)).unwrap();
        }
    }

    pub(crate) fn publish(&self, crd: Crd) {
        let spec = ExportSpec::new("widgets").resource(crd);
        self.export.workspace().export(spec).unwrap();
    }

    pub(crate) fn admin(&self) -> Versions {
        self.admin_of(Source::wildcard())
    }

    pub(crate) fn admin_of(&self, source: Source) -> Versions {
        let client = self.kcp.client().unwrap().with_source(source);
        Versions::new(&client.unwrap(), WIDGETS).unwrap()
    }

    pub(crate) fn provider(&self) -> Versions {
        let client = Client::from_config(self.export.workspace().provider_config()).unwrap();
        let client = client.with_source(Source::endpoint_slice("widgets"));
        Versions::new(&client.unwrap(), WIDGETS).unwrap()
    }

    pub(crate) fn patches(&self) -> Vec<String> {
        let patches = self
            .kcp
            .requests()
            .into_iter()
            .filter(|it| it.method == "PATCH");
        patches.map(|it| it.path).collect()
    }
}
