use crate::support::{Tap, World, eventually, eventually_ok};
use kcp_kube::{Client, Error, ErrorKind, Workspace};
use std::time::Duration;

/// For waits that are meant to time out, after they have seen something.
pub(crate) const BRIEF: Duration = Duration::from_secs(4);

/// Repeats a [`BRIEF`] wait until its timeout has `words`: on a slow machine it may see nothing.
pub(crate) async fn times_out_with(words: &str, mut wait: impl AsyncFnMut() -> Error) {
    eventually_ok(async || {
        let error = wait().await;
        assert_eq!(error.kind(), ErrorKind::Timeout, "{error}");
        let has_words = error.to_string().contains(words);
        has_words
            .then_some(())
            .ok_or_else(|| format!("{words:?} in {error}"))
    })
    .await;
}

pub(crate) fn workspace(world: &World) -> Workspace {
    let client = Client::from_config(world.config()).unwrap();
    client.workspace(world.workspace(0).cluster()).unwrap()
}

pub(crate) fn own(config: kube::Config) -> Workspace {
    let client = Client::from_config(config).unwrap();
    client.own_workspace().unwrap()
}

pub(crate) async fn watches(tap: &Tap, count: usize) {
    let opened = || {
        let requests = tap.requests().into_iter();
        requests.filter(|r| r.is_watch() && r.status == 200).count()
    };
    eventually("a watch", async || (opened() >= count).then_some(())).await;
}

pub(crate) async fn answered(tap: &Tap, status: u16) {
    let seen = || tap.requests().iter().any(|r| r.status == status);
    eventually("that status", async || seen().then_some(())).await;
}
