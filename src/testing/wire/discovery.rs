//! Legacy discovery documents, which are all that kcp has.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use http::header::ACCEPT;
use serde_json::{Value, json};

use super::accept::Encoding;
use super::handlers::Reply;
use super::request::{Request, Target, Verb};
use super::reviews::is_review_group;
use crate::testing::error::{Error, Result};
use crate::testing::json::Json;
use crate::testing::state::definition::{Definition, api_version, preference};

fn describe_groups(served: &[Arc<Definition>]) -> impl Iterator<Item = Value> {
    let mut groups: BTreeMap<&str, BTreeSet<_>> = BTreeMap::new();
    for definition in served.iter().filter(|d| !d.resource.group.is_empty()) {
        for version in definition.served() {
            groups
                .entry(&definition.resource.group)
                .or_default()
                .insert(preference(&version.name));
        }
    }
    groups.into_iter().map(|(group, versions)| {
        let versions: Value = versions
            .iter()
            .map(|(_, v)| json!({"groupVersion": api_version(group, v), "version": v}))
            .collect();
        json!({"name": group, "preferredVersion": versions[0], "versions": versions})
    })
}

pub(super) fn groups(served: &[Arc<Definition>]) -> Value {
    json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": describe_groups(served).collect::<Value>()})
}

pub(super) fn group(served: &[Arc<Definition>], name: &str) -> Option<Value> {
    if name.is_empty() {
        return Some(
            json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []}),
        );
    }
    let mut group = describe_groups(served).find(|group| group["name"] == name)?;
    group.set(&["kind"], "APIGroup");
    group.set(&["apiVersion"], "v1");
    Some(group)
}

pub(super) fn resources(
    served: &[Arc<Definition>],
    group: &str,
    version: &str,
    read_only: impl Fn(&Definition) -> bool,
) -> Value {
    let mut resources = Vec::new();
    for definition in served
        .iter()
        .filter(|d| d.resource.group == group && d.serves(version))
    {
        let Definition {
            resource,
            kind,
            namespaced,
            singular,
            ..
        } = &**definition;
        let verbs = match resource.parts() {
            _ if read_only(definition) => "get list watch",
            (group, _) if is_review_group(group) => "create",
            _ if definition.terminating => "delete deletecollection get list watch",
            ("", "namespaces") => "create delete get list patch update watch",
            _ => "create delete deletecollection get list patch update watch",
        };
        let entry = |name: &str, singular: &str, verbs: &str| {
            let verbs: Value = verbs.split(' ').collect();
            json!({"name": name, "singularName": singular, "namespaced": namespaced, "kind": kind, "verbs": verbs})
        };
        let mut main = entry(&resource.plural, singular, verbs);
        main.set_or_omit(&["shortNames"], definition.short_names.clone());
        resources.push(main);
        if definition.version(version).is_some_and(|v| v.status) {
            let verbs = if read_only(definition) {
                "get"
            } else {
                "get patch update"
            };
            resources.push(entry(&format!("{}/status", resource.plural), "", verbs));
        }
    }
    json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": api_version(group, version), "resources": resources})
}

/// A virtual workspace has no other paths than these.
pub(super) fn of_virtual_workspace(
    served: &[Arc<Definition>],
    request: &Request,
    read_only: impl Fn(&Definition) -> bool,
) -> Result<Reply> {
    Encoding::negotiate(request.header(ACCEPT))?;
    let document = match &request.target {
        _ if request.verb != Verb::Discovery => None,
        Target::Groups => Some(groups(served)),
        Target::Group(name) => group(served, name),
        Target::GroupVersion(group, version) => {
            let mut list = resources(served, group, version, read_only);
            if request.strict {
                add_quirks(&mut list, served, group);
            }
            Some(list).filter(|list| !list["resources"].items().is_empty())
        }
        _ => None,
    };
    document
        .as_ref()
        .map(Reply::ok)
        .ok_or_else(Error::page_not_found)
}

/// A virtual workspace lists `status` once for each version that has it, and without verbs if it is read-only.
fn add_quirks(list: &mut Value, served: &[Arc<Definition>], group: &str) {
    let mut entries = Vec::new();
    for mut entry in list["resources"].items().iter().cloned() {
        let plural = entry["name"].text().strip_suffix("/status");
        let definition = served
            .iter()
            .find(|d| Some(d.resource.parts()) == Some(group).zip(plural));
        let times = definition.map_or(1, |d| d.versions.iter().filter(|v| v.status).count());
        if entry["verbs"] == json!(["get"]) {
            entry["verbs"] = Value::Null;
        }
        entries.extend(std::iter::repeat_n(entry, times));
    }
    list["resources"] = entries.into();
    if group.is_empty() {
        list.unset(&["apiVersion"]);
    }
}
