//! A watch channel as a stream.

use futures_util::{StreamExt, stream, stream::BoxStream};
use tokio::sync::watch;

/// The value now, and the latest one after each change, until the last sender is dropped.
pub(crate) fn latest<T: Clone + Send + Sync + 'static>(
    mut receiver: watch::Receiver<T>,
) -> BoxStream<'static, T> {
    receiver.mark_changed();
    let next = |mut receiver: watch::Receiver<T>| async move {
        receiver.changed().await.ok()?;
        let value = receiver.borrow_and_update().clone();
        Some((value, receiver))
    };
    stream::unfold(receiver, next).boxed()
}
