//! Server-side apply, and the `managedFields` that record who owns which field.
//!
//! Lists are atomic, except for finalizers and owner references.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::testing::error::{Cause, Error, Result};
use crate::testing::json::{CLUSTER_ANNOTATION, Json, is_empty, now};
use crate::testing::state::definition::{Definition, Origin};

/// Steps as `FieldsV1` spells them: `f:<field>`, and last perhaps `v:<value>` or `k:<key>`.
type Path = Vec<String>;

const MERGED_LISTS: [&str; 2] = ["finalizers", "ownerReferences"];

/// Who is writing.
pub(super) struct Writer<'a> {
    pub(super) name: &'a str,
    pub(super) api_version: &'a str,
    pub(super) status: bool,
}

struct Manager {
    /// The `managedFields` entry without its fields.
    entry: Value,
    fields: BTreeSet<Path>,
}

impl Manager {
    fn new(writer: &Writer, operation: &str, fields: BTreeSet<Path>) -> Self {
        let mut entry = json!({
            "manager": writer.name, "operation": operation, "apiVersion": writer.api_version,
            "time": now(), "fieldsType": "FieldsV1",
        });
        entry.set_or_omit(&["subresource"], writer.status.then_some("status"));
        Self { entry, fields }
    }

    fn describe(&self) -> String {
        let mut text = self.entry["manager"].to_string();
        if let Some(subresource) = self.entry.get("subresource") {
            text += &format!(" with subresource {subresource}");
        }
        if self.entry["operation"] == "Update" {
            text += &format!(" using {}", self.entry["apiVersion"].text());
        }
        text
    }

    fn is(&self, writer: &Writer, operation: &str) -> bool {
        self.entry["manager"] == writer.name
            && self.entry["operation"] == operation
            && (self.entry["subresource"] == "status") == writer.status
            && (operation == "Apply" || self.entry["apiVersion"] == writer.api_version)
    }
}

fn read_managers(object: &Value) -> Vec<Manager> {
    fn collect(tree: &Value, path: &mut Path, fields: &mut BTreeSet<Path>) {
        for (step, below) in tree
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(step, _)| *step != ".")
        {
            path.push(step.clone());
            if is_empty(below) || !step.starts_with("f:") {
                fields.insert(path.clone());
            } else {
                collect(below, path, fields);
            }
            path.pop();
        }
    }
    let manager = |entry: &Value| {
        let (mut entry, mut fields) = (entry.clone(), BTreeSet::new());
        collect(&entry.unset(&["fieldsV1"])?, &mut Vec::new(), &mut fields);
        Some(Manager { entry, fields })
    };
    object["metadata"]["managedFields"]
        .items()
        .iter()
        .filter_map(manager)
        .collect()
}

fn write_managers(object: &mut Value, managers: Vec<Manager>) {
    let entry = |Manager { mut entry, fields }| {
        for path in &fields {
            let steps: Vec<_> = ["fieldsV1"]
                .into_iter()
                .chain(path.iter().map(String::as_str))
                .collect();
            entry.set(&steps, json!({}));
        }
        entry
    };
    let entries: Vec<_> = managers
        .into_iter()
        .filter(|m| !m.fields.is_empty())
        .map(entry)
        .collect();
    object.set_or_omit(&["metadata", "managedFields"], entries);
}

fn item_step(item: &Value) -> String {
    match item.get("uid") {
        Some(uid) => format!(r#"k:{{"uid":{uid}}}"#),
        None => format!("v:{item}"),
    }
}

/// Every value that can have an owner.
fn leaves(object: &Value) -> BTreeMap<Path, &Value> {
    fn walk<'a>(value: &'a Value, path: &mut Path, found: &mut BTreeMap<Path, &'a Value>) {
        let steps: Vec<_> = path.iter().map(|step| &step[2..]).collect();
        match (steps.as_slice(), value) {
            (["apiVersion" | "kind"] | ["metadata", "annotations", CLUSTER_ANNOTATION], _)
            | (_, Value::Null) => {}
            (["metadata", list], _) if MERGED_LISTS.contains(list) => {
                found.extend(
                    value
                        .items()
                        .iter()
                        .map(|item| ([path.clone(), vec![item_step(item)]].concat(), item)),
                );
            }
            (["metadata", field], _) if !matches!(*field, "labels" | "annotations") => {}
            (_, Value::Object(fields)) => {
                for (field, value) in fields {
                    path.push(format!("f:{field}"));
                    walk(value, path, found);
                    path.pop();
                }
            }
            _ => drop(found.insert(path.clone(), value)),
        }
    }
    let mut found = BTreeMap::new();
    walk(object, &mut Vec::new(), &mut found);
    found
}

/// The paths that were set to something new, and those that were removed.
fn differences(old: &Value, new: &Value) -> (BTreeSet<Path>, BTreeSet<Path>) {
    let (old, new) = (leaves(old), leaves(new));
    let set = new
        .iter()
        .filter(|(path, value)| old.get(*path) != Some(value))
        .map(|(path, _)| path.clone());
    (
        set.collect(),
        old.keys()
            .filter(|path| !new.contains_key(*path))
            .cloned()
            .collect(),
    )
}

/// The apiVersion of an entry that cannot be converted, because the resource has dropped it.
pub(super) fn dropped_version<'a>(object: &'a Value, definition: &Definition) -> Option<&'a str> {
    let is_defined = |api_version: &str| {
        let mut versions = definition.versions.iter();
        versions.any(|version| definition.api_version(&version.name) == api_version)
    };
    let entries = object["metadata"]["managedFields"].items().iter();
    let mut versions = entries.filter_map(|entry| entry["apiVersion"].as_str());
    versions.find(|version| definition.origin == Origin::Custom && !is_defined(version))
}

/// Records a create, update or patch: the writer takes over the fields that it changed.
pub(super) fn record_update(old: &Value, new: &mut Value, writer: &Writer) {
    let (mut set, removed) = differences(old, new);
    let mut managers = read_managers(new);
    for manager in &mut managers {
        manager
            .fields
            .retain(|path| !set.contains(path) && !removed.contains(path));
    }
    if !set.is_empty() {
        if let Some(index) = managers.iter().position(|m| m.is(writer, "Update")) {
            set.append(&mut managers.remove(index).fields);
        }
        managers.push(Manager::new(writer, "Update", set));
    }
    write_managers(new, managers);
}

/// Merges `intent` into `live`, and removes what only this writer applied before and now leaves out.
///
/// A `strict` conflict describes the other manager in full.
pub(super) fn apply(
    live: &Value,
    intent: &Value,
    writer: &Writer,
    force: bool,
    strict: bool,
) -> Result<Value> {
    let mut managers = read_managers(live);
    if managers.is_empty() {
        let earlier = Writer {
            name: "before-first-apply",
            status: false,
            ..*writer
        };
        managers.push(Manager::new(
            &earlier,
            "Update",
            leaves(live).into_keys().collect(),
        ));
    }
    let position = managers.iter().position(|m| m.is(writer, "Apply"));
    let previous = position.map(|index| managers.remove(index));
    let applied: BTreeSet<_> = leaves(intent).into_keys().collect();

    let mut merged = live.clone();
    for path in previous
        .iter()
        .flat_map(|previous| previous.fields.difference(&applied))
    {
        if !managers.iter().any(|other| other.fields.contains(path)) {
            remove(&mut merged, path);
        }
    }
    merge(&mut merged, intent);

    let (set, removed) = differences(live, &merged);
    let mut conflicts = Vec::new();
    for other in &mut managers {
        let name = if strict {
            other.describe()
        } else {
            other.entry["manager"].to_string()
        };
        for path in other
            .fields
            .extract_if(.., |path| set.contains(path) || removed.contains(path))
        {
            let field: String = path
                .iter()
                .map(|step| format!(".{}", step.get(2..).unwrap_or(step)))
                .collect();
            conflicts.push(Cause::new(
                "FieldManagerConflict",
                &field,
                format!("conflict with {name}"),
            ));
        }
    }
    if !force && !conflicts.is_empty() {
        let each: Vec<_> = conflicts
            .iter()
            .map(|c| format!("{}: {}", c.message, c.field))
            .collect();
        let noun = if each.len() == 1 {
            "conflict"
        } else {
            "conflicts"
        };
        let message = format!(
            "Apply failed with {} {noun}: {}",
            each.len(),
            each.join(", ")
        );
        return Err(Error::new(409, message).with_causes(&conflicts));
    }
    let unchanged = previous
        .filter(|previous| previous.fields == applied && set.is_empty() && removed.is_empty());
    let own = unchanged.unwrap_or_else(|| Manager::new(writer, "Apply", applied));
    managers.insert(position.unwrap_or(0), own);
    write_managers(&mut merged, managers);
    Ok(merged)
}

fn merge(target: &mut Value, intent: &Value) {
    let before = MERGED_LISTS.map(|list| target["metadata"][list].items().to_vec());
    json_patch::merge(target, intent);
    for (list, mut items) in MERGED_LISTS.into_iter().zip(before) {
        for item in intent["metadata"][list].items() {
            match items
                .iter_mut()
                .find(|old| item_step(old) == item_step(item))
            {
                Some(old) => *old = item.clone(),
                None => items.push(item.clone()),
            }
        }
        target.set_or_omit(&["metadata", list], items);
    }
}

/// Removes a leaf, and the parents that this leaves empty.
fn remove(value: &mut Value, path: &[String]) {
    let Some((step, rest)) = path.split_first() else {
        return;
    };
    match (value, step.strip_prefix("f:")) {
        (Value::Array(items), None) => items.retain(|item| item_step(item) != *step),
        (Value::Object(fields), Some(field)) => {
            if let Some(below) = fields.get_mut(field) {
                remove(below, rest);
                if rest.is_empty() || is_empty(below) {
                    fields.remove(field);
                }
            }
        }
        _ => {}
    }
}
