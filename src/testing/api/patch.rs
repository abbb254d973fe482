//! Merge, JSON and strategic merge patches.

use json_patch::PatchOperation;
use serde_json::{Value, json};

use crate::testing::error::{Error, Result};
use crate::testing::json::Json;

/// The largest request body, as on a real server.
pub(crate) const MAX_BODY: usize = 3 << 20;
const MAX_OPERATIONS: usize = 10_000;
const MAX_DEPTH: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PatchKind {
    Merge,
    Json,
    Strategic,
}

impl PatchKind {
    pub(super) fn run(self, object: &mut Value, patch: Value) -> Result<()> {
        match self {
            Self::Json => return json_patch(object, patch),
            _ if !patch.is_object() => {
                return Err(Error::new(400, "a merge patch must be a JSON object"));
            }
            Self::Merge => json_patch::merge(object, &patch),
            Self::Strategic => strategic(object, &patch, ""),
        }
        Ok(())
    }
}

fn json_patch(object: &mut Value, patch: Value) -> Result<()> {
    let operations: Vec<PatchOperation> = serde_json::from_value(patch)
        .map_err(|_| Error::new(400, "the body is not a list of JSON patch operations"))?;
    if operations.len() > MAX_OPERATIONS {
        return Err(Error::new(
            413,
            format!("a JSON patch may have at most {MAX_OPERATIONS} operations"),
        ));
    }
    let rejected = || {
        Error::new(
            422,
            "the server rejected our request due to an error in our request",
        )
        .with_details(json!({}))
    };
    let mut copied = 0;
    for operation in operations {
        // A few copies and moves can make an object exponentially large, or too deep to walk.
        let placed = match &operation {
            PatchOperation::Add(add) => Some(&add.value),
            PatchOperation::Replace(replace) => Some(&replace.value),
            PatchOperation::Move(moved) => object.pointer(moved.from.as_str()),
            PatchOperation::Copy(copy) => object
                .pointer(copy.from.as_str())
                .inspect(|v| copied += v.to_string().len()),
            // The real server takes a missing member for null.
            PatchOperation::Test(test)
                if test.value.is_null() && object.pointer(test.path.as_str()).is_none() =>
            {
                continue;
            }
            _ => None,
        };
        if copied > MAX_BODY || operation.path().count() + placed.map_or(0, depth) > MAX_DEPTH {
            return Err(rejected());
        }
        json_patch::patch(object, &[operation]).map_err(|_| rejected())?;
    }
    Ok(())
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// `field` is the name under which `target` lies, which decides whether and how a list is merged.
fn strategic(target: &mut Value, patch: &Value, field: &str) {
    match (patch, field) {
        (Value::Object(fields), _) => {
            if !target.is_object() || patch["$patch"] == "replace" {
                *target = json!({});
            }
            for (name, value) in fields {
                if let Some(list) = name.strip_prefix("$deleteFromPrimitiveList/") {
                    let kept: Vec<_> = target[list]
                        .items()
                        .iter()
                        .filter(|i| !value.items().contains(i))
                        .cloned()
                        .collect();
                    target.set_or_omit(&[list], kept);
                } else if value.is_null() || value["$patch"] == "delete" {
                    target.unset(&[name]);
                } else if !name.starts_with('$') {
                    strategic(&mut target[name], value, name);
                }
            }
        }
        (Value::Array(changes), "finalizers" | "ownerReferences" | "secrets" | "webhooks") => {
            let key = if field == "ownerReferences" {
                "uid"
            } else {
                "name"
            };
            let same = |a: &Value, b: &Value| a.get(key).unwrap_or(a) == b.get(key).unwrap_or(b);
            let mut items = target.items().to_vec();
            for change in changes {
                if change["$patch"] == "delete" {
                    items.retain(|item| !same(item, change));
                } else if let Some(item) = items.iter_mut().find(|item| same(item, change)) {
                    strategic(item, change, "");
                } else {
                    items.push(change.clone());
                }
            }
            *target = items.into();
        }
        _ => *target = patch.clone(),
    }
}
