//! Waiting, and the runtime for what outlives a single test.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};

/// How long a test waits for anything. Only a failing test waits this long.
pub const DEADLINE: Duration = Duration::from_secs(90);

/// Each test's runtime ends with the test, so shared servers and their connections live here.
pub static BACKGROUND: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(2).thread_name("support");
    builder.enable_all().build().expect("a runtime")
});

/// Runs `work` on [`BACKGROUND`]. Its panic is repeated here, so that this test reports it.
pub async fn in_background<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    let outcome = BACKGROUND.spawn(work).await;
    outcome.unwrap_or_else(|error| panic!("{error}"))
}

/// Asks `check` until it gives a value, and panics after [`DEADLINE`].
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let mut patience = Patience::new();
    loop {
        match tokio::time::timeout(DEADLINE, check()).await {
            Ok(Some(value)) => return value,
            Ok(None) | Err(_) => patience.wait(what).await,
        }
    }
}

/// The pauses and the deadline of a polling loop.
pub struct Patience {
    since: Instant,
}

impl Patience {
    pub fn new() -> Self {
        let since = Instant::now();
        Self { since }
    }

    /// Pauses a little, or panics with `what` once the deadline has passed.
    pub async fn wait(&mut self, what: &str) {
        let waited = self.since.elapsed();
        assert!(waited < DEADLINE, "waited {waited:.0?} in vain for: {what}");
        let pause = (waited / 4).clamp(Duration::from_millis(5), Duration::from_millis(200));
        tokio::time::sleep(pause).await;
    }
}

/// `prefix` and ten random characters: a DNS label that no other test uses.
pub fn unique(prefix: &str) -> String {
    let mut random = fastrand::Rng::new();
    let suffix: String = (0..10).map(|_| random.digit(36)).collect();
    format!("{prefix}{suffix}")
}
