//! Installing and removing CRDs, and waiting until the server has caught up.

use std::borrow::Borrow;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use super::polling::{eventually, eventually_ok};
use super::space::Space;
use super::wire::{JSON, elements, text};

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const TABLE: &str = "application/json;as=Table;g=meta.k8s.io;v=v1";
/// A list that is empty, and needs the watch cache to be up.
const PROBE: &str = "resourceVersion=0&labelSelector=no-object-has-this-label";

/// The CRD of namespaced widgets with `spec.size`, `spec.color` and the subresource
/// `status.phase`. The storage version is served only if `served` names it too.
pub fn widget_crd(group: &str, storage: &str, served: &[&str]) -> Value {
    let object = |properties| json!({"type": "object", "properties": properties});
    let schema = object(json!({
        "spec": object(json!({"size": {"type": "integer"}, "color": {"type": "string"}})),
        "status": object(json!({"phase": {"type": "string"}})),
    }));
    let retired = (!served.contains(&storage)).then_some(&storage);
    let versions = served.iter().chain(retired).map(|name| {
        json!({
            "name": name, "served": served.contains(name), "storage": *name == storage,
            "schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}},
        })
    });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("widgets.{group}")},
        "spec": {
            "group": group, "scope": "Namespaced", "versions": versions.collect::<Vec<_>>(),
            "names": {
                "plural": "widgets", "singular": "widget", "kind": "Widget", "listKind": "WidgetList",
            },
        },
    })
}

impl Space {
    /// Creates or replaces a CRD, and waits until discovery and the handlers follow it.
    ///
    /// A real server refuses to drop a version that was ever the storage version: keep such a
    /// version, with `served: false`.
    pub async fn install(&self, crd: impl Borrow<Value>) {
        let mut crd = crd.borrow().clone();
        let path = format!("{CRDS}/{}", text(&crd["metadata"]["name"]));
        let old = self.get(&path).await;
        let mut mark = None;
        if old.is_none() {
            self.create(CRDS, &crd).await;
        } else {
            mark = self.real.then(|| add_mark(&mut crd));
            self.update(&path, |stored| {
                stored["spec"] = crd["spec"].clone();
                for field in ["labels", "annotations"] {
                    stored["metadata"][field] = crd["metadata"][field].clone();
                }
                true
            })
            .await;
        }
        if self.real && old.is_none() {
            self.update(&format!("{path}/status"), backdate).await;
        }

        let served: Vec<_> = versions(&crd).filter(|v| v["served"] == true).collect();
        for version in versions(&crd).chain(old.iter().flat_map(versions)) {
            let name = text(&version["name"]);
            let is_served = served.iter().any(|version| version["name"] == name);
            self.await_version(&crd, name, is_served, mark.as_deref())
                .await;
        }
    }

    /// Deletes the CRD `<plural>.<group>` with its objects, and waits until it is not served.
    pub async fn uninstall(&self, name: &str) {
        let path = format!("{CRDS}/{name}");
        let crd = self.get(&path).await.expect("the CRD to uninstall");
        self.delete(&path).await;
        let is_gone = async || self.get(&path).await.is_none().then_some(());
        eventually(&format!("the CRD {name} to go"), is_gone).await;
        for version in versions(&crd) {
            self.await_version(&crd, text(&version["name"]), false, None)
                .await;
        }
    }

    /// Reads, edits and writes, until `edit` returns true and nobody else wrote in between.
    async fn update(&self, path: &str, edit: impl Fn(&mut Value) -> bool) {
        eventually_ok(async || {
            let mut crd = self.get(path).await.expect("the CRD");
            if edit(&mut crd) {
                let reply = self.raw("PUT", path, JSON, &crd).await;
                if reply.status != 409 {
                    reply.ok();
                    return Ok(());
                }
            }
            Err(format!("{path} to be established: {}", crd["status"]))
        })
        .await
    }

    async fn await_version(&self, crd: &Value, version: &str, served: bool, mark: Option<&str>) {
        let group = text(&crd["spec"]["group"]);
        let plural = text(&crd["spec"]["names"]["plural"]);
        let base = format!("/apis/{group}/{version}");
        let has = |list: &Value, field, name| elements(list).iter().any(|item| item[field] == name);
        eventually_ok(async || {
            let resources = self.read(&base, JSON).await.json()["resources"].take();
            let groups = self.read("/apis", JSON).await.json()["groups"].take();
            let listed = elements(&groups)
                .iter()
                .any(|entry| entry["name"] == group && has(&entry["versions"], "version", version));
            let accept = if mark.is_some() { TABLE } else { JSON };
            let list = self.read(&format!("{base}/{plural}?{PROBE}"), accept).await;

            // Another CRD of the group may keep the version listed.
            let discovered = has(&resources, "name", plural) == served
                && listed != elements(&resources).is_empty();
            let handled = match served {
                true => list.status == 200 && mark.is_none_or(|mark| list.body.contains(mark)),
                false => list.status == 404,
            };
            if discovered && handled {
                return Ok(());
            }
            Err(format!(
                "{base}/{plural} to have served={served}; discovery agrees: {discovered}; list: {}",
                list.body
            ))
        })
        .await
    }
}

fn versions(crd: &Value) -> impl Iterator<Item = &Value> {
    elements(&crd["spec"]["versions"]).iter()
}

/// Adds a printer column that names this very spec. A server rebuilds a CRD's handlers as a
/// whole, so once a table shows the column, the new schema and storage version are in effect too.
fn add_mark(crd: &mut Value) -> String {
    let mut hasher = DefaultHasher::new();
    crd["spec"].to_string().hash(&mut hasher);
    let mark = format!("spec-{:x}", hasher.finish());
    let column = json!({"name": mark, "type": "string", "jsonPath": ".kind", "priority": 1});
    for version in crd["spec"]["versions"].as_array_mut().into_iter().flatten() {
        let columns = &mut version["additionalPrinterColumns"];
        *columns = elements(columns).iter().chain([&column]).cloned().collect();
    }
    mark
}

/// A server holds each create for two seconds while the CRD has only just been established.
fn backdate(crd: &mut Value) -> bool {
    let conditions = crd["status"]["conditions"].as_array_mut();
    let mut conditions = conditions.into_iter().flatten();
    let established = conditions.find(|c| c["type"] == "Established" && c["status"] == "True");
    established
        .map(|condition| condition["lastTransitionTime"] = json!("2020-01-01T00:00:00Z"))
        .is_some()
}
