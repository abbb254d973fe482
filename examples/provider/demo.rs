//! An embedded kcp in which consumers come and go.

use kcp_kube::{
    BoxError, Client,
    controller::{Handle, Health},
    testing::{Crd, Export, ExportSpec, Kcp, Shard, Workspace},
};
use serde_json::json;
use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};
use tokio::time::{sleep, timeout};

pub(crate) const EXPORT: &str = "widgets";

pub(crate) struct Demo {
    kcp: Kcp,
    export: Export,
}

impl Demo {
    pub(crate) async fn start() -> Result<Self, BoxError> {
        let kcp = Kcp::start_strict().await?;
        let widgets = Crd::new("example.io", "widgets", "Widget").status();
        let export = kcp
            .create_workspace("provider")?
            .export(ExportSpec::new(EXPORT).resource(widgets))?;
        Ok(Self { kcp, export })
    }

    /// With a provider's rights alone.
    pub(crate) fn client(&self) -> kcp_kube::Result<Client> {
        Client::from_config(self.export.workspace().provider_config())
    }

    pub(crate) async fn play(
        &self,
        controller: Handle,
        has_left: &AtomicBool,
    ) -> Result<(), BoxError> {
        until(|| matches!(controller.health(), Health::Waiting(_))).await?;
        println!("{}", controller.health());
        let red = self.join(&self.kcp.root_shard(), "red").await?;
        self.join(&self.kcp.add_shard("second").await?, "blue")
            .await?;

        println!("> root:red unbinds");
        red.unbind(&self.export)?;
        until(|| has_left.load(SeqCst)).await
    }

    async fn join(&self, shard: &Shard, name: &str) -> Result<Workspace, BoxError> {
        let consumer = shard.create_workspace(name)?;
        println!(
            "> {} binds on shard {}, and creates a widget",
            consumer.path(),
            shard.name()
        );
        consumer.bind(&self.export)?;
        consumer.create(json!({
            "apiVersion": "example.io/v1", "kind": "Widget",
            "metadata": {"namespace": "default", "name": "a"},
        }))?;
        let widget = || consumer.get("widgets.example.io", "default/a");
        until(|| widget().is_ok_and(|widget| widget["status"]["phase"] == "Ready")).await?;
        Ok(consumer)
    }
}

async fn until(check: impl Fn() -> bool) -> Result<(), BoxError> {
    let poll = async {
        while !check() {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(Duration::from_secs(30), poll)
        .await
        .map_err(|_| "the demo is stuck".into())
}
