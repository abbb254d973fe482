//! A provider with an export, a consumer on each of two shards, and an embedded target.

use crate::support::{Export, Space, World, eventually, unique};
use crate::sync::rig::{hashed, start};
use kcp_kube::{
    Client, Source,
    sync::{Related, SyncedResource, Syncer},
    testing::{Claim, Crd, ExportSpec, Kcp},
};
use serde_json::{Value, json};
use std::time::Duration;

pub(crate) const EXPORTS: &str = "apiexports.apis.kcp.io";
pub(crate) const SLICES: &str = "apiexportendpointslices.apis.kcp.io";
pub(crate) const WIDGETS: &str = "widgets.example.io";

/// One consumer on each of two shards, each with a widget `a`.
pub(crate) struct Provider {
    pub(crate) world: World,
    pub(crate) config: kube::Config,
    pub(crate) export: Export,
    pub(crate) tenants: [Space; 2],
    pub(crate) target: Kcp,
    files: tempfile::TempDir,
}

impl Provider {
    /// As [`start`](Self::start), with all of the provider's requests passing the world's tap.
    pub(crate) async fn tapped(world: World) -> Self {
        let mut provider = Self::start(world.with_all_shards_tapped().await).await;
        provider.config = provider.world.tap().through(&provider.config);
        provider
    }

    pub(crate) async fn start(world: World) -> Self {
        let target = Kcp::start_strict().await.unwrap();
        let crd = widget_definition();
        target.root().install(&crd).unwrap();
        let (home, one, two) = tokio::join!(
            world.new_workspace(),
            world.new_workspace(),
            world.new_workspace_on(1)
        );
        let export = home.export(export_of(crd)).await;
        let tenants = [one, two];
        for tenant in &tenants {
            tenant.bind(&export).await;
            tenant.add(widget("a")).await;
        }
        Self {
            config: world.provider_config(&home).await,
            world,
            export,
            tenants,
            target,
            files: tempfile::tempdir().unwrap(),
        }
    }

    /// Makes copies, and then deletes the first consumer while no syncer runs.
    pub(crate) async fn lose_a_consumer(&self) {
        let running = start(self.syncer());
        self.copies(2).await;
        drop(running);
        self.tenants[0].patch(WIDGETS, "a", no_finalizers()).await;
        self.world.delete_workspace(&self.tenants[0]).await;
    }

    pub(crate) fn syncer(&self) -> Syncer {
        let widgets = SyncedResource::new(WIDGETS)
            .related(Related::down("secrets", "/spec/secret"))
            .related(Related::up("secrets", "/status/secret"));
        self.syncer_from(consumers(&self.config, "widgets"), widgets)
    }

    pub(crate) fn syncer_from(&self, source: Client, resource: SyncedResource) -> Syncer {
        let target = Client::from_config(self.target.root().config()).unwrap();
        Syncer::new("id", &source, &target)
            .resource(resource)
            .grace_period(Duration::from_millis(200))
    }

    /// A syncer for just `resource`, through the export.
    pub(crate) fn syncer_of(&self, resource: SyncedResource) -> Syncer {
        self.syncer_from(consumers(&self.config, "widgets"), resource)
    }

    /// Waits until `check` accepts what the target has under `key`, which is `Null` for nothing.
    pub(crate) async fn at(
        &self,
        resource: &str,
        key: &str,
        check: impl Fn(&Value) -> bool,
    ) -> Value {
        eventually(
            &format!("a certain state of {resource} {key}"),
            async || Some(self.target.root().get(resource, key).unwrap_or_default()).filter(&check),
        )
        .await
    }

    pub(crate) fn key(&self, index: usize, name: &str) -> String {
        format!(
            "{}/{name}",
            hashed(&format!("id/{}/default", self.tenants[index].cluster()))
        )
    }

    pub(crate) fn downstream(&self, resource: &str, index: usize, name: &str) -> Option<Value> {
        self.target
            .root()
            .get(resource, &self.key(index, name))
            .ok()
    }

    /// Waits until `check` accepts what the target has for a consumer's object.
    pub(crate) async fn until(
        &self,
        resource: &str,
        index: usize,
        name: &str,
        check: impl Fn(&Value) -> bool,
    ) -> Value {
        self.at(resource, &self.key(index, name), check).await
    }

    /// Waits until the copies have been applied, which follows their creation.
    pub(crate) async fn applied(&self) -> Vec<Value> {
        for index in 0..2 {
            self.until(WIDGETS, index, "a", |it| {
                it["metadata"]["managedFields"][0]["operation"] == "Apply"
            })
            .await;
        }
        self.copies(2).await
    }

    /// Deletes the export, and waits until its automatic slice has gone too.
    pub(crate) async fn delete_export(&self) {
        let home = self.export.workspace();
        home.remove(EXPORTS, "widgets").await;
        eventually("the slice to go", async || {
            home.object(SLICES, "widgets").await.is_none().then_some(())
        })
        .await;
    }

    /// The `sync` subcommand. It gets SIGKILL when it is dropped.
    pub(crate) fn program(&self) -> tokio::process::Command {
        let mut command = self.subcommand();
        command.args([WIDGETS, "--id=id", "--grace-period=1"]);
        command
    }

    /// The same with a config file.
    pub(crate) fn configured(&self, config: impl AsRef<[u8]>) -> tokio::process::Command {
        let file = self.files.path().join(unique("config-"));
        std::fs::write(&file, config).unwrap();
        let mut command = self.subcommand();
        command.arg("--config").arg(file);
        command
    }

    fn subcommand(&self) -> tokio::process::Command {
        let (source, target) = (
            self.files.path().join(unique("source-")),
            self.files.path().join(unique("target-")),
        );
        let provider = Space::new(self.config.clone());
        std::fs::copy(provider.kubeconfig(), &source).unwrap();
        self.target.root().write_kubeconfig(&target).unwrap();
        let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_kcp-kube"));
        command.args(["sync", "--endpoint-slice=widgets"]);
        command
            .arg("--kubeconfig")
            .arg(source)
            .arg("--target-kubeconfig")
            .arg(target);
        command.kill_on_drop(true).env_remove("RUST_LOG");
        command
    }

    pub(crate) async fn restore_export(&self) -> Export {
        let export = self
            .export
            .workspace()
            .export(export_of(widget_definition()))
            .await;
        for tenant in &self.tenants {
            tenant.bind(&export).await;
        }
        export
    }

    pub(crate) async fn copies(&self, count: usize) -> Vec<Value> {
        let list = || self.target.root().list(WIDGETS).unwrap();
        eventually(&format!("{count} copies"), async || {
            Some(list()).filter(|all| all.len() == count)
        })
        .await
    }
}

pub(crate) fn no_finalizers() -> Value {
    json!({"metadata": {"finalizers": null}})
}

pub(crate) fn secret(namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": name}, "data": {"a": "YQ=="}})
}

/// Several grace periods, in which a wrong deletion would happen.
pub(crate) async fn give_it_time() {
    tokio::time::sleep(Duration::from_secs(2)).await;
}

pub(crate) fn widget_definition() -> Crd {
    Crd::new("example.io", "widgets", "Widget").status()
}

pub(crate) fn export_of(crd: Crd) -> ExportSpec {
    let spec = ExportSpec::new("widgets").resource(crd);
    spec.claim(Claim::new("", "secrets"))
        .claim(Claim::new("", "events"))
}

pub(crate) fn widget(name: &str) -> Value {
    json!({"apiVersion": "example.io/v1", "kind": "Widget", "metadata": {"name": name}, "spec": {"secret": "down"}})
}

pub(crate) fn widget_in(namespace: &str, name: &str) -> Value {
    let mut widget = widget(name);
    widget["metadata"]["namespace"] = namespace.into();
    widget
}

pub(crate) fn widgets() -> SyncedResource {
    SyncedResource::new(WIDGETS)
}

/// Waits until a tenant's widget is gone, which takes the syncer's finalizer off it.
pub(crate) async fn released(tenant: &Space, key: &str) {
    let is_gone = async || tenant.object(WIDGETS, key).await.is_none().then_some(());
    eventually(&format!("{key} to go"), is_gone).await;
}

pub(crate) fn uids(objects: &[Value]) -> Vec<&str> {
    objects.iter().map(crate::sync::rig::uid).collect()
}

pub(crate) fn consumers(config: &kube::Config, slice: &str) -> Client {
    let client = Client::from_config(config.clone()).unwrap();
    client.with_source(Source::endpoint_slice(slice)).unwrap()
}
