//! What the process holds. Memory and sockets can be read on Linux only.

use std::{fmt, fs};

pub(crate) struct Usage {
    tasks: usize,
    sockets: Option<usize>,
    /// Resident, without the program's own pages.
    kilobytes: Option<usize>,
}

impl Usage {
    pub(crate) fn now() -> Self {
        let sockets = fs::read_dir("/proc/self/fd").ok().map(|files| {
            let targets = files.filter_map(|file| fs::read_link(file.ok()?.path()).ok());
            targets
                .filter(|target| target.to_string_lossy().starts_with("socket:"))
                .count()
        });
        let kilobytes = fs::read_to_string("/proc/self/status")
            .ok()
            .and_then(|status| {
                let mut lines = status.lines();
                let line = lines
                    .find(|line| line.starts_with("RssAnon:") || line.starts_with("VmData:"))?;
                line.split_whitespace().nth(1)?.parse().ok()
            });
        let tasks = tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks();
        Self {
            tasks,
            sockets,
            kilobytes,
        }
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show =
            |number: Option<usize>| number.map_or("unknown".into(), |number| number.to_string());
        write!(
            f,
            "{} tasks, {} sockets, {} kB",
            self.tasks,
            show(self.sockets),
            show(self.kilobytes)
        )
    }
}

/// The last round may hold no more than the first half did at its peak, but for connection pools
/// that are still filling. One writer's request takes two sockets on each of up to three hops.
pub(crate) fn assert_flat(usages: &[Usage], writers: usize) {
    let check = |what: &str, read: fn(&Usage) -> Option<usize>, slack: usize| {
        let early = usages[..usages.len() / 2].iter().filter_map(read).max();
        match (early, usages.last().and_then(read)) {
            (Some(early), Some(late)) => {
                assert!(late <= early + slack, "{what} grew from {early} to {late}")
            }
            _ => println!("{what} cannot be measured here"),
        }
    };
    check("tasks", |usage| Some(usage.tasks), 2 * writers);
    check("sockets", |usage| usage.sockets, 3 * writers);
    check("kilobytes", |usage| usage.kilobytes, 8 * 1024);
}
