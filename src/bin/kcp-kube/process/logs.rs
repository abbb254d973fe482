//! Logs, which go to stderr as text or JSON.

use super::message::escaped;
use serde_json::json;
use std::{
    io::{self, Write},
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};
use tracing::{Level, Metadata};
use tracing_subscriber::{EnvFilter, fmt::MakeWriter};

/// The target of the lines that say when a shard goes and returns. They are never held back.
pub(crate) const OUTAGES: &str = "kcp_kube::outages";

type Holder = Box<dyn Fn(&str) -> bool + Send + Sync>;

static IS_JSON: AtomicBool = AtomicBool::new(false);
static HOLDER: OnceLock<Holder> = OnceLock::new();

/// Logs text as `RUST_LOG` says, or else as `default` does.
pub(crate) fn start_logs(default: &str) {
    start(default, false);
}

pub(crate) fn start(default: &str, as_json: bool) {
    IS_JSON.store(as_json, Ordering::Relaxed);
    let logs = tracing_subscriber::fmt()
        .with_env_filter(
            EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(default)),
        )
        .with_writer(Stderr { may_hold: false })
        .with_ansi(false)
        .log_internal_errors(false);
    if as_json {
        logs.json().flatten_event(true).init();
    } else {
        logs.init();
    }
}

pub(super) fn is_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}

/// A line in the form of the JSON logs, which `RUST_LOG` cannot turn off.
pub(super) fn write_json(level: &str, message: &str) {
    let now = k8s_openapi::jiff::Timestamp::now().to_string();
    let line = json!({"timestamp": now, "level": level, "message": message, "target": "kcp_kube"});
    write_line(&line.to_string());
}

/// Offers each warning to `holder` first. If that takes it, it may [write](write_line) it later.
pub(crate) fn hold_warnings(holder: impl Fn(&str) -> bool + Send + Sync + 'static) {
    let _ = HOLDER.set(Box::new(holder));
}

pub(crate) fn write_line(line: &str) {
    // There is nowhere to report that stderr is closed.
    let _ = io::stderr().write_all((escaped(line) + "\n").as_bytes());
}

/// Gets each event in one write.
struct Stderr {
    may_hold: bool,
}

impl MakeWriter<'_> for Stderr {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        Self { may_hold: false }
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Self {
        Self {
            may_hold: *event.level() == Level::WARN && event.target() != OUTAGES,
        }
    }
}

impl Write for Stderr {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(event);
        let line = line.trim_end();
        if !(self.may_hold && HOLDER.get().is_some_and(|takes| takes(line))) {
            write_line(line);
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
