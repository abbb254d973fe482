//! Puts a condition into an object's JSON, as Kubernetes' conventions have it.

use crate::model::{Error, Result};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde_json::{Map, Value, json};

/// Every field of a condition but its time.
pub(crate) struct NewCondition(Map<String, Value>);

impl NewCondition {
    pub(crate) fn new(
        kind: &str,
        status: Option<bool>,
        reason: &str,
        message: &str,
        generation: Option<i64>,
    ) -> Self {
        let status = status.map_or("Unknown", |is_true| if is_true { "True" } else { "False" });
        let texts = [
            ("type", kind),
            ("status", status),
            ("reason", reason),
            ("message", message),
        ];
        let mut fields = Map::from_iter(texts.map(|(field, text)| (field.into(), text.into())));
        fields.extend(generation.map(|seen| ("observedGeneration".into(), seen.into())));
        Self(fields)
    }

    pub(crate) fn set_in(&self, object: &mut Value) -> Result<()> {
        let conditions = conditions_of(object)
            .ok_or_else(|| Error::decode("the object's status.conditions is not a list"))?;
        let is_ours = |old: &&mut Map<String, Value>| old.get("type") == self.0.get("type");
        let now = (
            "lastTransitionTime".to_owned(),
            json!(Time(Timestamp::now())),
        );
        let Some(old) = conditions
            .iter_mut()
            .filter_map(Value::as_object_mut)
            .find(is_ours)
        else {
            conditions.push(self.0.clone().into_iter().chain([now]).collect());
            return Ok(());
        };
        let generation = |of: &Map<String, Value>| of.get("observedGeneration")?.as_i64();
        if generation(old)
            .zip(generation(&self.0))
            .is_some_and(|(old, new)| old > new)
        {
            return Ok(());
        }
        if old.get("status") != self.0.get("status") || !old.contains_key(&now.0) {
            old.extend([now]);
        }
        old.extend(self.0.clone());
        Ok(())
    }
}

/// Adds what is missing on the way.
fn conditions_of(object: &mut Value) -> Option<&mut Vec<Value>> {
    let status = object.as_object_mut()?.entry("status").or_insert(json!({}));
    let conditions = status.as_object_mut()?.entry("conditions");
    conditions.or_insert(json!([])).as_array_mut()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ErrorKind;

    const THEN: &str = "2020-01-01T00:00:00Z";

    fn set(status: Option<bool>, generation: i64) -> Value {
        let mut object = json!({"status": {"conditions": [
            {"type": "Other", "status": "True"},
            {"type": "Ready", "status": "True", "reason": "Old", "severity": "Info",
             "observedGeneration": 2, "lastTransitionTime": THEN},
        ]}});
        let condition = NewCondition::new("Ready", status, "New", "", Some(generation));
        condition.set_in(&mut object).unwrap();
        assert_eq!(
            object["status"]["conditions"][0],
            json!({"type": "Other", "status": "True"})
        );
        object["status"]["conditions"][1].take()
    }

    #[test]
    fn the_time_moves_only_with_the_status() {
        let expected = json!({"type": "Ready", "status": "True", "reason": "New", "message": "",
            "severity": "Info", "observedGeneration": 3, "lastTransitionTime": THEN});
        assert_eq!(set(Some(true), 3), expected);
        for (status, text) in [(Some(false), "False"), (None, "Unknown")] {
            let condition = set(status, 2);
            assert_eq!(condition["status"], text);
            assert_ne!(condition["lastTransitionTime"], THEN);
        }
    }

    #[test]
    fn a_stale_view_does_not_overwrite_a_later_one() {
        assert_eq!(set(Some(false), 1)["reason"], "Old");
    }

    #[test]
    fn a_status_of_another_shape_is_an_error() {
        for mut object in [
            json!({"status": "ok"}),
            json!({"status": {"conditions": {}}}),
        ] {
            let condition = NewCondition::new("Ready", None, "New", "", None);
            assert_eq!(
                condition.set_in(&mut object).unwrap_err().kind(),
                ErrorKind::Decode
            );
        }
    }
}
