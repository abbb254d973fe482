//! Waiting for a condition: one loop, behind [`eventually`] and its variants.

use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

/// How long a test waits for anything. Only a failing test waits this long.
pub const DEADLINE: Duration = Duration::from_secs(90);

/// Asks `check` until it gives a value, and panics after [`DEADLINE`].
pub async fn eventually<T>(what: &str, check: impl AsyncFnMut() -> Option<T>) -> T {
    let value = try_eventually(check).await;
    value.unwrap_or_else(|| panic!("waited {DEADLINE:?} in vain for: {what}"))
}

/// As [`eventually`], for a check whose error says what is still missing.
pub async fn eventually_ok<T>(mut check: impl AsyncFnMut() -> Result<T, String>) -> T {
    let mut what = String::from("an answer");
    let value = try_eventually(async || check().await.map_err(|last| what = last).ok()).await;
    value.unwrap_or_else(|| panic!("waited {DEADLINE:?} in vain for: {what}"))
}

/// As [`eventually`], but gives `None` in the end.
pub async fn try_eventually<T>(check: impl AsyncFnMut() -> Option<T>) -> Option<T> {
    let since = Instant::now();
    // A check may send requests, so the pauses grow.
    let next_pause = || {
        let waited = since.elapsed();
        let pause = (waited / 4).clamp(Duration::from_millis(5), Duration::from_millis(200));
        (waited < DEADLINE).then_some(pause)
    };
    poll(check, next_pause).await
}

/// Whether `holds` comes true within `limit` on tokio's clock, which a test may pause.
pub async fn holds_within(limit: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let since = tokio::time::Instant::now();
    let next_pause = || (since.elapsed() < limit).then_some(Duration::from_millis(10));
    poll(async || holds().then_some(()), next_pause)
        .await
        .is_some()
}

async fn poll<T>(
    mut check: impl AsyncFnMut() -> Option<T>,
    next_pause: impl Fn() -> Option<Duration>,
) -> Option<T> {
    loop {
        if let Ok(Some(value)) = timeout(DEADLINE, check()).await {
            return Some(value);
        }
        sleep(next_pause()?).await;
    }
}
