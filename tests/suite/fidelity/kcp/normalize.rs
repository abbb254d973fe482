//! Makes answers comparable. CONTRIBUTING.md lists all that this leaves out.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value, json};

use crate::support::{Reply, elements, text};

/// Values that no two runs share.
static VOLATILE: LazyLock<[(Regex, &str); 6]> = LazyLock::new(|| {
    [
        (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "<uid>"),
        (r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", "<time>"),
        (r#""(resourceVersion|continue)":"[^"]+""#, r#""$1":"<$1>""#),
        (r#"(claimed\.internal\.apis\.kcp\.io/)\w+"#, "$1<export>"),
        (r#"(\.kcp\.io)-\w{5}""#, r#"$1-<suffix>""#),
        (r#"User \\"[^\\]+\\""#, "User <user>"),
    ]
    .map(|(pattern, placeholder)| (Regex::new(pattern).unwrap(), placeholder))
});

/// Placeholders with their values.
#[derive(Default)]
pub(super) struct Aliases(Vec<(String, String)>);

impl Aliases {
    pub(super) fn add(&mut self, name: &str, value: &str) {
        assert_ne!(value, "", "no value for <{name}>");
        self.0.push((format!("<{name}>"), value.into()));
    }

    pub(super) fn expand(&self, text: &str) -> String {
        (self.0.iter()).fold(text.into(), |text, (name, value)| text.replace(name, value))
    }

    fn contract(&self, text: &str) -> String {
        let text = (self.0.iter()).fold(text.to_owned(), |text, (name, value)| {
            text.replace(value, name)
        });
        (VOLATILE.iter()).fold(text, |text, (pattern, name)| {
            pattern.replace_all(&text, *name).into()
        })
    }

    /// Other tests may use the same kcp.
    fn is_foreign(&self, object: &Value) -> bool {
        let cluster = object["metadata"]["annotations"]["kcp.io/cluster"].as_str();
        cluster.is_some_and(|c| c != "system:shard" && self.0.iter().all(|(_, own)| own != c))
    }

    /// Random cluster names decide the order of a wildcard's objects.
    fn sort(&self, values: &mut [Value]) {
        values.sort_by_cached_key(|value| self.contract(&value.to_string()));
    }
}

/// The status, the warnings and the body, on one line.
pub(super) fn answer(reply: &Reply, fields: &str, aliases: &Aliases) -> String {
    let values = serde_json::Deserializer::from_str(&reply.body).into_iter();
    let body = match values.collect::<Result<Vec<Value>, _>>().as_deref() {
        _ if !reply.header("content-type").starts_with("application/json") => {
            reply.body.trim().into()
        }
        Ok([one]) if one.get("object").is_none() => document(one.clone(), fields, aliases),
        Ok(all) => events(all, fields, aliases),
        Err(error) => panic!("{error}: {}", reply.body),
    };
    let warnings = reply.headers.get_all("warning").iter();
    let warnings: String = warnings
        .map(|w| format!(" (warning: {})", w.to_str().unwrap()))
        .collect();
    aliases.contract(&format!("{} {body}{warnings}", reply.status))
}

fn document(mut body: Value, fields: &str, aliases: &Aliases) -> Value {
    if body["kind"] == "Status" {
        body.sort_all_objects();
        return body;
    }
    let Some(list) = ["items", "resources", "groups"]
        .into_iter()
        .find(|list| body.get(list).is_some())
    else {
        return object(body, fields);
    };
    let own = elements(&body[list])
        .iter()
        .filter(|item| !aliases.is_foreign(item));
    let mut items: Vec<_> = own.map(|item| object(item.clone(), fields)).collect();
    aliases.sort(&mut items);
    body[list] = items.into();
    body.sort_all_objects();
    body
}

/// Periodic bookmarks come when they will.
fn events(all: &[Value], fields: &str, aliases: &Aliases) -> Value {
    let describe = |event: &Value| match text(&event["type"]) {
        "BOOKMARK" => {
            let annotations = &event["object"]["metadata"]["annotations"];
            annotations
                .get("k8s.io/initial-events-end")
                .map(|_| json!({"BOOKMARK": "initial-events-end"}))
        }
        _ if aliases.is_foreign(&event["object"]) => None,
        kind => Some(json!({kind: object(event["object"].clone(), fields)})),
    };
    let mut events: Vec<_> = all.iter().filter_map(describe).collect();
    aliases.sort(&mut events);
    events.into()
}

fn object(mut object: Value, fields: &str) -> Value {
    for (list, parts) in [
        (
            "/metadata/managedFields",
            &["manager", "operation", "subresource"][..],
        ),
        ("/status/conditions", &["type", "status", "reason"]),
        ("/verbs", &[]),
    ] {
        if let Some(Value::Array(entries)) = object.pointer_mut(list) {
            for entry in entries.iter_mut().filter(|entry| entry.is_object()) {
                let parts: Vec<_> = parts
                    .iter()
                    .filter_map(|part| entry[part].as_str())
                    .collect();
                *entry = parts.join(" ").into();
            }
            entries.sort_by_key(Value::to_string);
        }
    }
    if !fields.is_empty() {
        let field = |path: &str| {
            Some((
                path.to_owned(),
                object.pointer(&format!("/{path}"))?.clone(),
            ))
        };
        object = fields
            .split(' ')
            .filter_map(field)
            .collect::<Map<_, _>>()
            .into();
    }
    object.sort_all_objects();
    object
}
