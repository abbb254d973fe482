use super::{compact::Object, full::Full};
use crate::model::{Error, Result, item::sealed::Decode};
use serde::de::DeserializeOwned;
use std::marker::PhantomData;

/// A whole object that is decoded as a `K` only when asked.
///
/// It holds the metadata as an [`Object`] and everything else as JSON, which takes about a third of
/// a `K`'s memory. It is cheap to clone, and is accepted wherever an `Object` is.
/// [`InformerBuilder::lazy`](crate::InformerBuilder::lazy) has an example.
pub struct Lazy<K> {
    object: Object,
    /// A JSON object without its `metadata`.
    rest: triomphe::Arc<[u8]>,
    kind: PhantomData<fn() -> K>,
}

impl<K> Lazy<K> {
    pub(crate) fn new(object: Object, rest: &[u8]) -> Self {
        Self {
            object,
            rest: rest.into(),
            kind: PhantomData,
        }
    }

    pub(crate) fn with_object(self, object: Object) -> Self {
        Self { object, ..self }
    }

    /// The metadata, with the cluster and endpoint. Reading it decodes nothing.
    pub fn object(&self) -> &Object {
        &self.object
    }
}

impl<K: DeserializeOwned> Lazy<K> {
    /// Decodes the object, anew on each call. Its metadata is that of [`object`](Self::object), so
    /// it has no `managedFields`.
    ///
    /// # Errors
    /// If the object does not fit `K`. The error names the object and the field, and no value.
    pub fn decode(&self) -> Result<Full<K>> {
        let mut json = Vec::with_capacity(self.rest.len() + 1024);
        json.extend_from_slice(br#"{"metadata":"#);
        serde_json::to_writer(&mut json, &self.object.to_meta())
            .map_err(|_| Error::decode("cannot encode the object's metadata"))?;
        let members = self.rest.strip_prefix(b"{").unwrap_or(&self.rest);
        if !members.trim_ascii_start().starts_with(b"}") {
            json.push(b',');
        }
        json.extend_from_slice(members);
        Decode::decode(self.object.clone(), &json).map_err(|error| error.context(self.object.key()))
    }
}

impl<K> Clone for Lazy<K> {
    fn clone(&self) -> Self {
        Self {
            object: self.object.clone(),
            rest: self.rest.clone(),
            kind: PhantomData,
        }
    }
}

impl<K> AsRef<Object> for Lazy<K> {
    fn as_ref(&self) -> &Object {
        &self.object
    }
}

// Leaves out the body, which may be a Secret.
debug_summary!(Lazy<K>, |it| object = it.object);
