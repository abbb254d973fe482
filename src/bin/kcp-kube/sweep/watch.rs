//! `list --watch`: prints events until it is interrupted, or nobody reads them.

use super::{
    health::{self, Health},
    listing::Listing,
    output::{Output, Row},
};
use crate::process::{self, Status};
use anyhow::Result;
use futures_util::StreamExt;
use kcp_kube::{Client, Event};
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

/// Returns only if the watch cannot work. Otherwise it ends the process when asked to, with
/// status 1 if something is failing at that time.
pub(crate) async fn run(client: &Client, listing: Listing, output: &mut Output) -> Result<bool> {
    let is_failing = Arc::new(AtomicBool::new(false));
    let (stop, failing) = (asked_to_stop()?, is_failing.clone());
    // In a task of its own, as this one blocks while the reader is slow.
    tokio::spawn(async move {
        stop.await;
        process::exit(Status::success_if(!failing.load(Ordering::Relaxed)));
    });

    let (mut events, mut changes) = (listing.events(), listing.health());
    let mut unreachable = std::pin::pin!(health::unreachable(client));
    let (mut health, mut has_answered, mut is_sync_due) = (Health::default(), false, false);
    loop {
        tokio::select! {
            // The objects of a list come before the news of it.
            biased;
            Some(event) = events.next() => match event {
                Event::Added(object) => output.row(&Row::event(&object, "added"))?,
                Event::Modified { new, .. } => output.row(&Row::event(&new, "modified"))?,
                Event::Deleted(object) => output.row(&Row::event(&object, "deleted"))?,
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
