//! Decodes JSON so that its vectors have no spare room.
//!
//! `serde_json` gives no length for an array, so a `Vec` of one owner reference gets room for four.
//! In a store that is a sixth of a typed object. This adapter splits each outermost array first.

use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use std::fmt;

/// Like `serde_json::from_slice`, but without an error, whose position would be wrong.
pub(super) fn from_slice<'de, K: Deserialize<'de>>(json: &'de [u8]) -> Option<K> {
    // Checking all the text at once is faster than string by string.
    let mut json = serde_json::Deserializer::from_str(str::from_utf8(json).ok()?);
    let value = K::deserialize(Tight(&mut json)).ok()?;
    json.end().ok().map(|()| value)
}

/// A deserializer, or a part of its machinery that leads to the next one.
struct Tight<T>(T);

macro_rules! forward {
    ($wrap:path: $($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, D::Error> {
            self.0.$method($($argument,)* $wrap(visitor))
        }
    )*};
}

type Names = &'static [&'static str];

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Tight<D> {
    type Error = D::Error;

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        let mut items = Items(Vec::deserialize(self.0)?.into_iter());
        let value = visitor.visit_seq(&mut items).map_err(Error::custom)?;
        match items.0.len() {
            0 => Ok(value),
            _ => Err(Error::custom("the array is too long")),
        }
    }

    forward! { Tight:
        deserialize_option() deserialize_map() deserialize_struct(name: &'static str, fields: Names)
    }

    forward! { std::convert::identity:
        deserialize_any() deserialize_bool() deserialize_char() deserialize_unit()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_f32() deserialize_f64() deserialize_str() deserialize_string()
        deserialize_bytes() deserialize_byte_buf() deserialize_identifier() deserialize_ignored_any()
        deserialize_unit_struct(name: &'static str) deserialize_newtype_struct(name: &'static str)
        deserialize_tuple(len: usize) deserialize_tuple_struct(name: &'static str, len: usize)
        deserialize_enum(name: &'static str, variants: Names)
    }
}

/// Takes all that `serde_json` offers for an option, a map or a struct.
impl<'de, V: Visitor<'de>> Visitor<'de> for Tight<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(f)
    }

    fn visit_none<E: Error>(self) -> Result<V::Value, E> {
        self.0.visit_none()
    }

    fn visit_some<D: Deserializer<'de>>(self, value: D) -> Result<V::Value, D::Error> {
        self.0.visit_some(Tight(value))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<V::Value, A::Error> {
        self.0.visit_map(Tight(map))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, fields: A) -> Result<V::Value, A::Error> {
        self.0.visit_seq(fields)
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Tight<A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.0.next_key_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.0.next_value_seed(Tight(seed))
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Tight<S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<S::Value, D::Error> {
        self.0.deserialize(Tight(value))
    }
}

/// An array's items that are still to be decoded.
struct Items<'de>(std::vec::IntoIter<&'de RawValue>);

impl<'de> SeqAccess<'de> for Items<'de> {
    type Error = serde_json::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> serde_json::Result<Option<S::Value>> {
        let decode = |item: &'de RawValue| {
            seed.deserialize(&mut serde_json::Deserializer::from_str(item.get()))
        };
        self.0.next().map(decode).transpose()
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.0.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use k8s_openapi::api::core::v1::Pod;
    use kube::api::DynamicObject;

    const POD: &[u8] = br#"{"apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": "a", "finalizers": [ "x/y" ], "labels": {"k": "v"}, "ownerReferences": []},
        "spec": {"priority": null, "containers": [
            {"name": "one", "args": ["[", "\"]"], "resources": {"limits": {"cpu": "1"}}},
            {"name": "two", "livenessProbe": {"httpGet": {"port": 80}}}]}}"#;

    #[test]
    fn decodes_what_serde_json_does() {
        assert_eq!(from_slice(POD), serde_json::from_slice::<Pod>(POD).ok());
        let dynamic: DynamicObject = serde_json::from_slice(POD).unwrap();
        assert_eq!(from_slice(POD), Some(dynamic));
    }

    #[test]
    fn vectors_have_no_spare_room() {
        let pod: Pod = from_slice(POD).unwrap();
        assert_eq!(pod.metadata.finalizers.unwrap().capacity(), 1);
        assert_eq!(pod.metadata.owner_references.unwrap().capacity(), 0);
        assert_eq!(pod.spec.unwrap().containers.capacity(), 2);
    }

    #[test]
    fn refuses_what_serde_json_does() {
        for bad in [
            r#"{"metadata": {"finalizers": "x"}}"#,
            r#"{"metadata": {"finalizers": [1]}}"#,
            "{} x",
        ] {
            assert_eq!(from_slice::<Pod>(bad.as_bytes()), None, "{bad}");
        }
    }
}
