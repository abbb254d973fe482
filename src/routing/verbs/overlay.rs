//! Carries an edit of a typed object over to the JSON that it was read from, so that fields
//! which the type does not know survive.

use serde_json::Value;

/// Fields by which Kubernetes tells the items of a list apart.
const ITEM_KEYS: [&str; 3] = ["name", "type", "uid"];

/// Changes `raw` as `before` was changed into `after`.
pub(super) fn overlay(raw: &mut Value, before: &Value, after: &Value) {
    match (raw, before, after) {
        _ if before == after => {}
        (Value::Object(raw), Value::Object(before), Value::Object(after)) => {
            raw.retain(|key, _| after.contains_key(key) || !before.contains_key(key));
            for (key, new) in after {
                match (raw.get_mut(key), before.get(key)) {
                    (Some(raw), Some(old)) => overlay(raw, old, new),
                    (None, Some(old)) if old == new => {}
                    // The type left out a parent that held only fields unknown to it.
                    (Some(raw @ Value::Object(_)), None) => {
                        overlay(raw, &Value::Object(Default::default()), new)
                    }
                    _ => drop(raw.insert(key.clone(), new.clone())),
                }
            }
        }
        (Value::Array(raw), Value::Array(before), Value::Array(after))
            if raw.len() == before.len() =>
        {
            let items = after
                .iter()
                .zip(pair(before, after))
                .map(|(new, old)| match old {
                    Some(index) => {
                        let mut item = raw[index].take();
                        overlay(&mut item, &before[index], new);
                        item
                    }
                    None => new.clone(),
                });
            *raw = items.collect();
        }
        (raw, _, after) => *raw = after.clone(),
    }
}

/// For each item of `after`, the item of `before` that it was made from.
fn pair(before: &[Value], after: &[Value]) -> Vec<Option<usize>> {
    let key = |item: &Value| ITEM_KEYS.iter().find_map(|key| item.get(key)).cloned();
    let rules: [&dyn Fn(usize, usize) -> bool; 3] = [
        &|old, new| before[old] == after[new],
        &|old, new| key(&before[old]).is_some_and(|old| Some(old) == key(&after[new])),
        &|old, new| old == new && before.len() <= after.len() && key(&before[old]).is_none(),
    ];
    let (mut pairs, mut unused) = (vec![None; after.len()], Vec::from_iter(0..before.len()));
    for rule in rules {
        for (new, paired) in pairs
            .iter_mut()
            .enumerate()
            .filter(|(_, paired)| paired.is_none())
        {
            *paired = unused
                .iter()
                .position(|old| rule(*old, new))
                .map(|at| unused.remove(at));
        }
    }
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn unknown_fields_survive_and_defaults_stay_out() {
        let mut raw = json!({"spec": {"size": 1, "old": 1, "unknown": 9007199254740993_u64}});
        let before = json!({"spec": {"size": 1, "old": 1, "defaulted": 0}});
        overlay(
            &mut raw,
            &before,
            &json!({"spec": {"size": 2, "defaulted": 0, "new": true}}),
        );
        assert_eq!(
            raw,
            json!({"spec": {"size": 2, "new": true, "unknown": 9007199254740993_u64}})
        );
    }

    #[test]
    fn unknown_fields_follow_their_list_item() {
        let mut raw =
            json!([{"name": "a", "x": "A"}, {"name": "b", "x": "B"}, {"name": "c", "x": "C"}]);
        let before = json!([{"name": "a"}, {"name": "b"}, {"name": "c"}]);
        overlay(
            &mut raw,
            &before,
            &json!([{"name": "d"}, {"name": "c", "n": 1}, {"name": "b"}]),
        );
        assert_eq!(
            raw,
            json!([{"name": "d"}, {"name": "c", "n": 1, "x": "C"}, {"name": "b", "x": "B"}])
        );

        let mut raw = json!([{"port": 1, "x": "A"}]);
        overlay(
            &mut raw,
            &json!([{"port": 1}]),
            &json!([{"port": 2}, {"port": 3}]),
        );
        assert_eq!(raw, json!([{"port": 2, "x": "A"}, {"port": 3}]));
    }
}
