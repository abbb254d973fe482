//! Captures what a test binary logs.

use std::io;
use std::sync::{Arc, Once, Weak};

use parking_lot::Mutex;

/// The logs that are recording now.
static OPEN: Mutex<Vec<Weak<Mutex<Vec<u8>>>>> = Mutex::new(Vec::new());

/// The log of the whole process, from every thread and test, for as long as this lives.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<u8>>>);

struct ToOpenLogs;

impl io::Write for ToOpenLogs {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let append = |log: Arc<Mutex<Vec<u8>>>| log.lock().extend(bytes);
        OPEN.lock()
            .retain(|log| log.upgrade().map(append).is_some());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Log {
    /// Starts to record what this crate logs.
    pub fn capture() -> Self {
        Self::open("kcp_kube=debug")
    }

    /// Starts to record all that any crate logs. A binary uses either this or `capture`.
    pub fn capture_all() -> Self {
        Self::open("trace")
    }

    fn open(filter: &str) -> Self {
        static SUBSCRIBER: Once = Once::new();
        SUBSCRIBER.call_once(|| {
            let subscriber = tracing_subscriber::fmt().with_env_filter(filter);
            subscriber
                .with_ansi(false)
                .with_writer(|| ToOpenLogs)
                .init();
        });
        let log = Self::default();
        OPEN.lock().push(Arc::downgrade(&log.0));
        log
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock()).into_owned()
    }
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
