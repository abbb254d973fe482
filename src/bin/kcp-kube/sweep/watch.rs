//! `list --watch`: prints events until it is interrupted, or nobody reads them.

use super::{
    args::Args,
    health::{self, Health},
    listing::Listing,
    output::Output,
    row::{Deletion, Row},
};
use crate::{
    connection::paths::Paths,
    process::{self, Status},
};
use anyhow::Result;
use futures_util::StreamExt;
use kcp_kube::{Client, ClusterName, Event, Object};
use lru::LruCache;
use std::{
    num::NonZeroUsize,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

const REMEMBERED_PATHS: NonZeroUsize = NonZeroUsize::new(1 << 18).unwrap();

/// Returns only if the watch cannot work. Otherwise it ends the process when asked to, with
/// status 1 if something is failing at that time.
pub(crate) async fn run(
    client: &Client,
    listing: Listing,
    paths: Option<Paths>,
    args: &Args,
    output: &mut Output,
) -> Result<bool> {
    let is_failing = Arc::new(AtomicBool::new(false));
    let (stop, failing) = (asked_to_stop()?, is_failing.clone());
    // In a task of its own, as this one blocks while the reader is slow.
    tokio::spawn(async move {
        stop.await;
        process::exit(Status::success_if(!failing.load(Ordering::Relaxed)));
    });

    let mut printer = Printer {
        args,
        paths,
        seen: LruCache::sparse(REMEMBERED_PATHS),
    };
    let (mut events, mut changes) = (listing.events(), listing.health());
    let mut unreachable = std::pin::pin!(health::unreachable(client));
    let (mut health, mut has_answered, mut is_sync_due) = (Health::default(), false, false);
    loop {
        tokio::select! {
            // The objects of a list come before the news of it.
            biased;
            Some(event) = events.next() => match event {
                Event::Added(object) => printer.print(&object, "added", output).await?,
                Event::Modified { new, .. } => printer.print(&new, "modified", output).await?,
                Event::Deleted(object) => printer.print(&object, "deleted", output).await?,
                Event::Synced => {
                    is_sync_due = true;
                    // Further events may keep `changes` from its turn for a long time.
                    health.has_listed |= listing.health().next().await.is_some_and(|now| now.has_listed);
                }
                _ => {}
            },
            Some(now) = changes.next() => {
                is_failing.store(!now.problems.is_empty(), Ordering::Relaxed);
                now.problems.difference(&health.problems).for_each(|problem| output.note(problem));
                if now.is_hopeless() {
                    return Ok(false);
                }
                if let (None, Some(reason)) = (&health.waiting, &now.waiting) {
                    output.waiting(reason)?;
                }
                has_answered |= now.has_listed || now.waiting.is_some();
                health = now;
            }
            error = &mut unreachable, if !has_answered => return Err(error),
        }
        // A factory also says `Synced` when it has found nothing to list.
        if health.has_listed && std::mem::take(&mut is_sync_due) {
            output.synced()?;
        }
    }
}

struct Printer<'a> {
    args: &'a Args,
    paths: Option<Paths>,
    /// A workspace's last events may come after its path has gone.
    seen: LruCache<ClusterName, Option<String>>,
}

impl Printer<'_> {
    async fn print(
        &mut self,
        object: &Object,
        event: &'static str,
        output: &mut Output,
    ) -> Result<()> {
        let (mut row, cluster) = (Row::event(object, event), object.cluster());
        if self.args.only_deleting {
            row.deletion = Deletion::of(object);
            if row.deletion.is_none() {
                return Ok(());
            }
        }
        if let Some(paths) = &self.paths {
            let workspaces = &self.args.flags.workspaces;
            let (path, is_new) = match self.seen.get(cluster) {
                Some(seen) => (seen.clone().or_else(|| paths.get(cluster)), false),
                None => (paths.get_soon(cluster).await, true),
            };
            self.seen.put(cluster.clone(), path.clone());
            if !workspaces.contain(cluster, path.as_deref()) {
                if path.is_none() && is_new {
                    output.note(format_args!(
                        "--workspace leaves out {cluster}, whose path is not known"
                    ));
                }
                return Ok(());
            }
            row.path = Some(path);
        }
        output.row(&row)
    }
}

/// SIGINT, SIGTERM, or the end of whatever reads stdout.
#[cfg(unix)]
fn asked_to_stop() -> Result<impl Future<Output = ()>> {
    use std::os::fd::AsFd;
    use tokio::{io::Interest, net::unix::pipe};

    let signalled = kcp_kube::controller::shutdown_signal()?;
    // A write would notice as well, but the next event may be hours away.
    let closed = async {
        let stdout = std::io::stdout().as_fd().try_clone_to_owned().ok()?;
        let stdout = pipe::Sender::from_owned_fd_unchecked(stdout).ok()?;
        stdout.ready(Interest::ERROR).await.ok().map(drop)
    };
    Ok(async move {
        tokio::select! {
            () = signalled => {}
            Some(()) = closed => {}
        }
    })
}

#[cfg(not(unix))]
fn asked_to_stop() -> Result<impl Future<Output = ()>> {
    Ok(kcp_kube::controller::shutdown_signal()?)
}
