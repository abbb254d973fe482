use super::outage::Outages;
use futures_util::{Stream, StreamExt, stream};
use std::time::Duration;

const CONCURRENCY: usize = 16;
const MAX_PAUSE: Duration = Duration::from_secs(120);

/// Writes to many objects, a few at a time, with one result for each.
///
/// While a server is down or starting, its writes [pause](Self::max_pause) instead of failing one
/// after the other. A write that was under way and cannot safely be repeated still fails, with an
/// error that [may have taken effect](crate::Error::may_have_taken_effect).
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
/// # let kcp = kcp_kube::testing::Kcp::start().await?;
/// # let client = kcp.client()?;
/// # kcp.create_workspace("a")?;
/// use futures_util::StreamExt;
///
/// let informer = client.informer("namespaces").start()?;
/// informer.synced().await?;
/// let mut results = kcp_kube::Bulk::new(informer.store().list())
///     .concurrency(8)
///     .run(|namespace| client.edit_metadata(namespace).label("audited", "yes"));
/// while let Some((namespace, result)) = results.next().await {
///     println!("{}: {}", namespace.key(), result?.outcome());
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "nothing is written until the stream from `run` is polled"]
pub struct Bulk<I> {
    objects: I,
    concurrency: usize,
    max_pause: Duration,
}

impl<I: Iterator> Bulk<I> {
    /// Writes to each of `objects`, which are taken only as their turn comes.
    pub fn new(objects: impl IntoIterator<IntoIter = I>) -> Self {
        Self {
            objects: objects.into_iter(),
            concurrency: CONCURRENCY,
            max_pause: MAX_PAUSE,
        }
    }

    /// How many writes are under way at once. Default 16.
    pub fn concurrency(mut self, writes: usize) -> Self {
        self.concurrency = writes.max(1);
        self
    }

    /// How long the writes wait for a server that is down or starting. After that, the remaining
    /// ones to that server fail. Default 2 min.
    pub fn max_pause(mut self, pause: Duration) -> Self {
        self.max_pause = pause;
        self
    }

    /// Sends the request that `write` makes for each object, and yields the results as they come.
    /// A failure does not stop the rest; dropping the stream does. `write` may also return a
    /// future of several steps.
    pub fn run<W: IntoFuture>(
        self,
        mut write: impl FnMut(&I::Item) -> W,
    ) -> impl Stream<Item = (I::Item, W::Output)> + Unpin {
        let outages = Outages::new(self.max_pause);
        let writes = stream::iter(self.objects).map(move |object| {
            let written = outages.clone().cover(write(&object).into_future());
            async move { (object, written.await) }
        });
        writes.buffer_unordered(self.concurrency)
    }
}
