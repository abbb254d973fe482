//! Ready-made tests for [`Trigger::predicate`](super::Trigger::predicate).

use crate::model::Object;

/// The generation changed, so not just status or metadata. For a resource without generations,
/// every change passes.
pub fn generation<T: AsRef<Object>>(old: &T, new: &T) -> bool {
    let (old, new) = (old.as_ref().generation(), new.as_ref().generation());
    new.is_none() || old != new
}

/// The labels changed.
pub fn labels<T: AsRef<Object>>(old: &T, new: &T) -> bool {
    let (old, new) = (old.as_ref(), new.as_ref());
    old.labels().count() != new.labels().count()
        || old
            .labels()
            .any(|(key, value)| new.label(key) != Some(value))
}

/// The annotations changed.
pub fn annotations<T: AsRef<Object>>(old: &T, new: &T) -> bool {
    let (old, new) = (old.as_ref(), new.as_ref());
    old.annotations().count() != new.annotations().count()
        || old
            .annotations()
            .any(|(key, value)| new.annotation(key) != Some(value))
}

/// The finalizers changed.
pub fn finalizers<T: AsRef<Object>>(old: &T, new: &T) -> bool {
    !old.as_ref().finalizers().eq(new.as_ref().finalizers())
}
