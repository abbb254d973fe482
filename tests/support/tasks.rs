//! The runtime for what outlives a single test, and names that no other test uses.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

/// Each test's runtime ends with the test, so shared servers and their connections live here.
pub static BACKGROUND: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(2).thread_name("support");
    builder.enable_all().build().expect("a runtime")
});

/// Runs `work` on [`BACKGROUND`]. Its panic is repeated here, so that this test reports it.
pub async fn in_background<T: Send + 'static>(work: impl AsyncFnOnce() -> T + Send + 'static) -> T {
    // Not `spawn`: the compiler cannot prove that a future which polls with a closure is `Send`.
    let outcome = BACKGROUND
        .spawn_blocking(|| BACKGROUND.block_on(work()))
        .await;
    outcome.unwrap_or_else(|error| panic!("{error}"))
}

/// `prefix` and ten random characters: a DNS label that no other test uses.
pub fn unique(prefix: &str) -> String {
    let mut random = fastrand::Rng::new();
    let suffix: String = (0..10).map(|_| random.digit(36)).collect();
    format!("{prefix}{suffix}")
}
