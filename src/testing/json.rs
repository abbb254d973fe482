//! Reading and editing untyped objects without panicking on their shape.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Map, Value};

pub(crate) const CLUSTER_ANNOTATION: &str = "kcp.io/cluster";

pub(crate) trait Json {
    /// The string, or `""` for anything else.
    fn text(&self) -> &str;
    /// The array's items, or none for anything else.
    fn items(&self) -> &[Value];
    /// A string field of `metadata`, or `""`.
    fn meta(&self, field: &str) -> &str;
    fn is_deleting(&self) -> bool;
    fn finalizers(&self) -> &[Value];
    /// Sets a nested field, turning whatever is in the way into an object.
    fn set(&mut self, path: &[&str], value: impl Into<Value>);
    /// Like `set`, but null, `[]` and `{}` remove the field, as Go's `omitempty` does.
    fn set_or_omit(&mut self, path: &[&str], value: impl Into<Value>);
    fn unset(&mut self, path: &[&str]) -> Option<Value>;
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn meta(&self, field: &str) -> &str {
        self["metadata"][field].text()
    }

    fn is_deleting(&self) -> bool {
        !self.meta("deletionTimestamp").is_empty()
    }

    fn finalizers(&self) -> &[Value] {
        self["metadata"]["finalizers"].items()
    }

    fn set(&mut self, path: &[&str], value: impl Into<Value>) {
        let mut at = self;
        for field in path {
            if !at.is_object() {
                *at = Value::Object(Map::new());
            }
            at = &mut at[*field];
        }
        *at = value.into();
    }

    fn set_or_omit(&mut self, path: &[&str], value: impl Into<Value>) {
        match value.into() {
            value if is_empty(&value) => drop(self.unset(path)),
            value => self.set(path, value),
        }
    }

    fn unset(&mut self, path: &[&str]) -> Option<Value> {
        let (last, parents) = path.split_last()?;
        let parent = parents
            .iter()
            .try_fold(self, |at, field| at.get_mut(*field))?;
        parent.as_object_mut()?.remove(*last)
    }
}

pub(crate) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    }
}

/// The present time to the second, as Kubernetes writes it.
pub(crate) fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

/// Randomness of its own, so that a test that seeds `fastrand` still gets distinct names.
fn rng() -> fastrand::Rng {
    use std::hash::{BuildHasher, RandomState};
    fastrand::Rng::with_seed(RandomState::new().hash_one(()))
}

pub(crate) fn random_text(alphabet: &[u8], length: usize) -> String {
    let mut rng = rng();
    (0..length)
        .filter_map(|_| rng.choice(alphabet))
        .map(|&byte| char::from(byte))
        .collect()
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) fn new_uid() -> String {
    let hex = format!("{:032x}", rng().u128(..));
    format!(
        "{}-{}-4{}-a{}-{}",
        &hex[..8],
        &hex[8..12],
        &hex[13..16],
        &hex[17..20],
        &hex[20..]
    )
}
