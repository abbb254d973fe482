//! Reads `managedFields`, to tell without a write whether an apply would change anything.

use serde_json::{Map, Value};

/// The entries of `manager` for the object itself.
fn entries<'a>(object: &'a Value, manager: &str) -> impl Iterator<Item = &'a Value> {
    let all = object["metadata"]["managedFields"].as_array();
    all.into_iter()
        .flatten()
        .filter(move |entry| entry["manager"] == manager && entry["subresource"].is_null())
}

/// Whether `manager` wrote anything that `object` still holds.
pub(super) fn is_written_by(object: &Value, manager: &str) -> bool {
    entries(object, manager).next().is_some()
}

/// The same, for anything outside the metadata.
pub(super) fn has_content_of(object: &Value, manager: &str) -> bool {
    entries(object, manager)
        .filter_map(|entry| entry["fieldsV1"].as_object())
        .any(|fields| fields.keys().any(|field| field != "f:metadata"))
}

/// Whether `manager` wrote any of the status that `object` has.
pub(super) fn has_status_of(object: &Value, manager: &str) -> bool {
    let mut all = object["metadata"]["managedFields"]
        .as_array()
        .into_iter()
        .flatten();
    all.any(|entry| entry["manager"] == manager && entry["fieldsV1"]["f:status"].is_object())
}

/// The `apiVersion` at which `manager` last wrote `object`.
pub(super) fn written_at<'a>(object: &'a Value, manager: &str) -> Option<&'a str> {
    entries(object, manager).find_map(|entry| entry["apiVersion"].as_str())
}

/// The `managedFields` in which what `manager` created counts as applied; `None` if it does
/// already. An apply removes no field that the manager also owns through a create.
pub(super) fn as_applied(object: &Value, manager: &str) -> Option<Vec<Value>> {
    let ours = |operation| entries(object, manager).find(|entry| entry["operation"] == operation);
    let created = ours("Update")?;
    let mut applied = ours("Apply").unwrap_or(created).clone();
    applied["operation"] = "Apply".into();
    let all = object["metadata"]["managedFields"].as_array()?.iter();
    let others = all.filter(|entry| entries(object, manager).all(|own| own != *entry));
    Some(others.cloned().chain([applied]).collect())
}

/// A merge patch for the maps and lists that applying `wanted` would leave empty, if there are
/// any. Kubernetes makes a `null` of those, and then mostly refuses it.
pub(super) fn emptying(wanted: &Value, live: &Value, manager: &str) -> Option<Value> {
    entries(live, manager).find_map(|entry| emptied(wanted, live, &entry["fieldsV1"]))
}

fn emptied(wanted: &Value, live: &Value, owned: &Value) -> Option<Value> {
    let patch: Map<String, Value> = match (wanted, live) {
        (Value::Array(wanted), Value::Array(live)) => {
            let items = owned.as_object()?.keys().filter(|step| *step != ".");
            let is_emptied = wanted.is_empty() && !live.is_empty() && items.count() == live.len();
            return is_emptied.then(|| Value::Array(Vec::new()));
        }
        (Value::Object(wanted), Value::Object(live)) if wanted.is_empty() => {
            let removal = |field: &String| {
                (owned.get(format!("f:{field}"))).map(|_| (field.clone(), Value::Null))
            };
            live.keys().map(removal).collect::<Option<_>>()?
        }
        (Value::Object(wanted), Value::Object(live)) => {
            let inner = |(field, wanted): (&String, &Value)| {
                let patch = emptied(wanted, live.get(field)?, owned.get(format!("f:{field}"))?);
                Some((field.clone(), patch?))
            };
            wanted.iter().filter_map(inner).collect()
        }
        _ => return None,
    };
    (!patch.is_empty()).then(|| patch.into())
}

/// Whether all of `wanted`, which `manager` applied last, is still in force in `live`.
pub(super) fn is_in_force(wanted: &Value, live: &Value, manager: &str) -> bool {
    let applied = entries(live, manager).find(|entry| entry["operation"] == "Apply");
    holds(wanted, Some(live), applied.map(|entry| &entry["fieldsV1"]))
}

/// Whoever changes or removes a field takes it from its manager. So a value that differs and is
/// still `owned` is the server's own doing (a normal form, a webhook), which no apply would undo.
fn holds(wanted: &Value, live: Option<&Value>, owned: Option<&Value>) -> bool {
    match wanted {
        _ if wanted.is_null() || live == Some(wanted) => true,
        Value::Object(fields) if fields.is_empty() => {
            owned.is_some() || live.is_some_and(Value::is_object)
        }
        Value::Object(fields) => fields.iter().all(|(field, wanted)| {
            let owned = owned.and_then(|owned| owned.get(format!("f:{field}")));
            holds(wanted, live.and_then(|live| live.get(field)), owned)
        }),
        Value::Array(wanted) => {
            let live = live
                .and_then(Value::as_array)
                .map_or(&[][..], Vec::as_slice);
            let items = owned.and_then(Value::as_object);
            let is_owned_whole = items.is_some_and(Map::is_empty);
            let mut pairs = wanted.iter().zip(live);
            (wanted.len() == live.len()
                && (is_owned_whole || pairs.all(|(wanted, live)| holds(wanted, Some(live), None))))
                || items.is_some_and(|items| {
                    let is_held = |wanted| {
                        (items.iter()).any(|(step, owned)| item_holds(wanted, live, step, owned))
                    };
                    wanted.iter().all(is_held)
                })
        }
        _ => owned.is_some(),
    }
}

/// For a list that is merged, where `step` is `v:<value>` or `k:<key fields>`.
fn item_holds(wanted: &Value, live: &[Value], step: &str, owned: &Value) -> bool {
    let parse = |prefix| serde_json::from_str::<Value>(step.strip_prefix(prefix)?).ok();
    let Some(Value::Object(key)) = parse("k:") else {
        return parse("v:").as_ref() == Some(wanted);
    };
    // The server may have filled in part of the key.
    let has_key = |item: &Value| {
        (key.iter()).all(|(field, value)| item.get(field).is_none_or(|given| given == value))
    };
    has_key(wanted) && holds(wanted, live.iter().find(|item| has_key(item)), Some(owned))
}
