use super::compact::Object;
use std::{ops::Deref, sync::Arc};

/// A whole object as a `K`, together with the [`Object`] that says where it lives.
///
/// It dereferences to `K`, is cheap to clone, and is accepted wherever an `Object` is.
pub struct Full<K> {
    object: Object,
    body: Arc<K>,
}

impl<K> Full<K> {
    pub(crate) fn new(object: Object, body: K) -> Self {
        Self {
            object,
            body: Arc::new(body),
        }
    }

    pub(crate) fn with_object(self, object: Object) -> Self {
        Self { object, ..self }
    }

    /// The metadata, with the cluster and endpoint.
    pub fn object(&self) -> &Object {
        &self.object
    }

    /// The body alone.
    pub fn into_arc(self) -> Arc<K> {
        self.body
    }
}

impl<K> Clone for Full<K> {
    fn clone(&self) -> Self {
        Self {
            object: self.object.clone(),
            body: self.body.clone(),
        }
    }
}

impl<K> Deref for Full<K> {
    type Target = K;

    fn deref(&self) -> &K {
        &self.body
    }
}

impl<K> AsRef<Object> for Full<K> {
    fn as_ref(&self) -> &Object {
        &self.object
    }
}

// Leaves out the body, which may be a Secret.
debug_summary!(Full<K>, |it| object = it.object);
