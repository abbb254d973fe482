//! The widgets on the server, arranged and read past all faults.

use serde_json::{Value, json};

use crate::replay::{Snapshot, snapshot_of_json};
use crate::support::{JSON, World, elements, eventually, widget_crd};

/// Both workspaces hold widgets of the same names.
pub(crate) const PER_WORKSPACE: usize = 16;

pub(crate) struct Widgets<'a> {
    pub(crate) world: &'a World,
}

impl<'a> Widgets<'a> {
    pub(crate) async fn install(world: &'a World) -> Self {
        let widgets = Self { world };
        for (workspace, version) in ["v1", "v2"].into_iter().enumerate() {
            widgets.serve(workspace, version).await;
            for number in 0..PER_WORKSPACE {
                widgets.create(workspace, &format!("w{number}")).await;
            }
        }
        widgets
    }

    /// Serves only this version. Objects are stored at `v1` throughout.
    pub(crate) async fn serve(&self, workspace: usize, version: &str) {
        let crd = widget_crd(self.world.group(), "v1", &[version]);
        self.world.workspace(workspace).install(crd).await;
    }

    /// Waits until a restarted server has taken up both CRDs.
    pub(crate) async fn await_service(&self) {
        let group = format!("/apis/{}", self.world.group());
        for workspace in 0..2 {
            let space = self.world.workspace(workspace);
            let answers = async |path: &str| {
                let reply = space
                    .try_send("GET", path, &[("accept", JSON)], String::new())
                    .await;
                reply.ok().filter(|reply| reply.status == 200)
            };
            eventually("the widgets after a restart", async || {
                answers(&group).await?;
                answers(&self.path(workspace).await).await
            })
            .await;
        }
    }

    pub(crate) async fn version(&self, workspace: usize) -> String {
        let path = format!("/apis/{}", self.world.group());
        let group = self.world.workspace(workspace).get(&path).await.unwrap();
        group["preferredVersion"]["version"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    pub(crate) async fn path(&self, workspace: usize) -> String {
        let (group, version) = (self.world.group(), self.version(workspace).await);
        format!("/apis/{group}/{version}/namespaces/default/widgets")
    }

    pub(crate) async fn create(&self, workspace: usize, name: &str) -> Value {
        let api_version = format!("{}/{}", self.world.group(), self.version(workspace).await);
        let widget = json!({"apiVersion": api_version, "kind": "Widget", "metadata": {"name": name}, "spec": {"size": 0}});
        self.world
            .workspace(workspace)
            .create(&self.path(workspace).await, widget)
            .await
    }

    pub(crate) async fn read_all(&self) -> (Vec<Value>, Snapshot) {
        let (mut objects, mut snapshot) = (Vec::new(), Snapshot::new());
        for workspace in 0..2 {
            let space = self.world.workspace(workspace);
            let list = space.get(&self.path(workspace).await).await.unwrap();
            snapshot.extend(snapshot_of_json(
                &self.world.widgets(),
                space.cluster(),
                elements(&list["items"]),
            ));
            objects.extend_from_slice(elements(&list["items"]));
        }
        (objects, snapshot)
    }
}
