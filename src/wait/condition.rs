//! Reads `status.conditions`. Descriptions have types and reasons, and never the free-form message.

use serde_json::Value;

/// `Err` says how the condition differs.
pub(super) fn check(object: &Value, kind: &str, wanted: &str) -> Result<(), String> {
    let Some(condition) = all(object).find(|condition| condition["type"] == kind) else {
        return Err(format!("it has no condition {kind:?}"));
    };
    let observed = |within: &Value| within["observedGeneration"].as_i64();
    let observed = observed(condition).or_else(|| observed(&object["status"]));
    match (observed, object["metadata"]["generation"].as_i64()) {
        (Some(observed), Some(current)) if observed < current => Err(format!(
            "{}, for generation {observed} of {current}",
            describe(condition)
        )),
        _ if condition["status"] == wanted => Ok(()),
        _ => Err(describe(condition)),
    }
}

/// `state`, and the first few conditions that are not true.
pub(super) fn with_unmet(state: &str, object: &Value) -> String {
    let unmet = all(object).filter(|condition| condition["status"] != "True");
    let parts = [state.to_owned()].into_iter();
    Vec::from_iter(parts.chain(unmet.take(8).map(describe))).join(", ")
}

fn all(object: &Value) -> impl Iterator<Item = &Value> {
    let conditions = object["status"]["conditions"].as_array();
    conditions.into_iter().flatten()
}

fn describe(condition: &Value) -> String {
    let [kind, status, reason] = ["type", "status", "reason"].map(|field| word(&condition[field]));
    match condition["reason"] {
        Value::String(_) => format!("{kind} is {status} ({reason})"),
        _ => format!("{kind} is {status}"),
    }
}

/// A schema may allow any text in these fields; only an identifier is quoted.
fn word(value: &Value) -> &str {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"./-_".contains(&byte);
    let text = value.as_str();
    text.filter(|text| text.len() <= 100 && text.bytes().all(is_plain))
        .unwrap_or("?")
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn minds_the_observed_generation_where_there_is_one() {
        let holds = |own: Option<i64>, of_status: Option<i64>| {
            let ready = json!({"type": "Ready", "status": "True", "observedGeneration": own});
            let status = json!({"conditions": [ready], "observedGeneration": of_status});
            let object = json!({"metadata": {"generation": 2}, "status": status});
            check(&object, "Ready", "True").is_ok()
        };
        assert!(holds(None, None) && holds(None, Some(2)) && holds(Some(2), Some(1)));
        assert!(!holds(Some(1), Some(2)) && !holds(None, Some(1)));
        assert!(check(&json!({"status": 3}), "Ready", "True").is_err());
    }
}
