//! The forms in which an object is read: its metadata alone, or in full, decoded at once or later.

use crate::model::{Error, Full, Lazy, Object, Result, redact, tight};
use serde::de::DeserializeOwned;

/// What informers hold and reads return: an [`Object`] (metadata only), a [`Full<K>`] or a [`Lazy<K>`].
///
/// This trait is sealed.
pub trait Item: sealed::Decode + AsRef<Object> + Clone + Send + Sync + 'static {}

impl Item for Object {}
impl<K: DeserializeOwned + Send + Sync + 'static> Item for Full<K> {}
impl<K: 'static> Item for Lazy<K> {}

pub(crate) mod sealed {
    use super::{DeserializeOwned, Error, Full, Lazy, Object, Result, parse, tight};
    use std::panic::{UnwindSafe, catch_unwind};

    #[allow(unreachable_pub)]
    pub trait Decode: Sized {
        const FULL: bool;
        /// Whether `decode` expects the JSON without its `metadata`.
        const LAZY: bool = false;

        fn decode(object: Object, json: &[u8]) -> Result<Self>;

        /// Spends more time to hold less memory.
        fn decode_tight(object: Object, json: &[u8]) -> Result<Self> {
            Self::decode(object, json)
        }

        fn map_object(self, map: impl FnOnce(Object) -> Object) -> Self;
    }

    impl Decode for Object {
        const FULL: bool = false;

        fn decode(object: Object, _: &[u8]) -> Result<Self> {
            Ok(object)
        }

        fn map_object(self, map: impl FnOnce(Object) -> Object) -> Self {
            map(self)
        }
    }

    impl<K: DeserializeOwned> Decode for Full<K> {
        const FULL: bool = true;

        fn map_object(self, map: impl FnOnce(Object) -> Object) -> Self {
            let object = map(self.object().clone());
            self.with_object(object)
        }

        fn decode(object: Object, json: &[u8]) -> Result<Self> {
            Ok(Full::new(object, without_panic(|| parse(json))?))
        }

        fn decode_tight(object: Object, json: &[u8]) -> Result<Self> {
            let body = || tight::from_slice(json).map_or_else(|| parse(json), Ok);
            Ok(Full::new(object, without_panic(body)?))
        }
    }

    fn without_panic<K>(decode: impl FnOnce() -> Result<K> + UnwindSafe) -> Result<K> {
        // The panic's message may quote the object.
        catch_unwind(decode).unwrap_or_else(|_| {
            let why = "cannot decode the object: its type's Deserialize panicked";
            Err(Error::decode(why))
        })
    }

    impl<K> Decode for Lazy<K> {
        const FULL: bool = true;
        const LAZY: bool = true;

        fn decode(object: Object, json: &[u8]) -> Result<Self> {
            Ok(Self::new(object, json))
        }

        fn map_object(self, map: impl FnOnce(Object) -> Object) -> Self {
            let object = map(self.object().clone());
            self.with_object(object)
        }
    }
}

/// Decodes JSON. The error names the field, and never its value.
pub(crate) fn parse<K: DeserializeOwned>(json: &[u8]) -> Result<K> {
    serde_json::from_slice(json).map_err(|error| {
        // Tracking the path is slow, so only a failure is decoded that way.
        let tracked = serde_path_to_error::deserialize::<_, K>(
            &mut serde_json::Deserializer::from_slice(json),
        );
        let path = tracked
            .err()
            .map(|error| error.path().to_string())
            .unwrap_or_default();
        let place = match path.as_str() {
            "" | "." | "?" => "the reply".to_owned(),
            path => format!("field {}", redact::server_message(path, "")),
        };
        Error::decode(format!(
            "cannot decode {place}: {}",
            redact::json_error(&error)
        ))
    })
}
