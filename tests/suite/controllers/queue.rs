//! The queue's promises, on paused time and without a server.

use crate::controllers::fixture::{Log, key};
use futures_util::{StreamExt, stream};
use kcp_kube::controller::{Action, Controller, Failure, Health};
use parking_lot::Mutex;
use std::{sync::Arc, time::Duration};
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn a_single_key_waits_one_round_behind_100_000() {
    let controller = Controller::keyed("fair").concurrency(1);
    let (handle, log) = (controller.handle(), Log::default());
    (0..100_000).for_each(|n| handle.enqueue(key("big", &n.to_string())));
    let (inner, seen) = (handle.clone(), log.clone());
    tokio::spawn(controller.run(move |next| {
        if next.name() == "2" {
            inner.enqueue(key("small", "only"));
        }
        seen.note(next.name());
        async {
            sleep(SECOND).await;
            Ok(Action::await_change())
        }
    }));
    sleep(10 * SECOND).await;
    assert_eq!(log.lines()[..6], ["0", "1", "2", "3", "only", "4"]);
    assert!(handle.pending() > 99_900);
}

#[tokio::test(start_paused = true)]
async fn a_key_is_deduplicated_and_never_runs_twice_at_once() {
    let controller = Controller::keyed("once").reconcile_on(stream::iter(vec![key("c", "a"); 50]));
    let (handle, log) = (controller.handle(), Log::default());
    let seen = log.clone();
    tokio::spawn(controller.run(move |_| {
        let log = seen.clone();
        async move {
            log.note("begin");
            sleep(10 * SECOND).await;
            log.done("end").await
        }
    }));
    for _ in 0..5 {
        sleep(SECOND).await;
        handle.enqueue(key("c", "a"));
    }
    sleep(100 * SECOND).await;
    assert_eq!(log.lines(), ["begin", "end", "begin", "end"]);
    assert_eq!(handle.pending(), 0);
}

#[tokio::test(start_paused = true)]
async fn each_key_has_its_own_fate() {
    let (log, times) = (Log::default(), Arc::new(Mutex::new(Vec::new())));
    let (seen, errors, failed_at) = (log.clone(), log.clone(), times.clone());
    let names = ["fails", "terminal", "panics", "requeues", "hangs", "fine"];
    let controller = Controller::keyed("fates")
        .reconcile_on(stream::iter(names.map(|name| key("c", name))))
        .backoff(2 * SECOND, 8 * SECOND)
        .reconcile_timeout(5 * SECOND)
        .on_error(move |key, failure| _ = errors.note(format!("{}: {failure}", key.name())));
    controller
        .handle()
        .enqueue_after(key("c", "later"), 50 * SECOND);
    tokio::spawn(controller.run(move |key| {
        let (run, failed_at) = (seen.note(key.name()), failed_at.clone());
        async move {
            match (key.name(), run) {
                ("fails", ..=5) => {
                    failed_at.lock().push(Instant::now());
                    Err("no luck".into())
                }
                ("terminal", _) => Err(Failure::terminal("bad spec")),
                ("panics", 1) => panic!("on purpose"),
                ("hangs", 1) => std::future::pending().await,
                ("requeues", _) => Ok(Action::requeue(30 * SECOND)),
                _ => Ok(Action::await_change()),
            }
        }
    }));
    sleep(49 * SECOND).await;
    assert_eq!(log.count("later"), 0);
    sleep(51 * SECOND).await;
    assert_eq!(names.map(|name| log.count(name)), [6, 1, 2, 4, 2, 1]);
    for line in [
        "later",
        "terminal: bad spec",
        "panics: it panicked",
        "hangs: it ran past the reconcile timeout",
    ] {
        assert_eq!(log.count(line), 1, "{line}");
    }
    for (pair, ceiling) in times.lock().windows(2).zip([2, 4, 8, 8]) {
        assert!((ceiling * SECOND / 2..=ceiling * SECOND).contains(&(pair[1] - pair[0])));
    }
}

#[tokio::test(start_paused = true)]
async fn shutdown_finishes_what_runs_within_its_grace_and_starts_nothing() {
    let log = Log::default();
    let controller = Controller::keyed("stop")
        .reconcile_on(stream::iter(["5", "500", "1"].map(|name| key("c", name))))
        .concurrency(2)
        .shutdown_grace(10 * SECOND)
        .graceful_shutdown_on(sleep(SECOND));
    let (handle, seen, started) = (controller.handle(), log.clone(), Instant::now());
    let run = controller.run(move |key| {
        let log = seen.clone();
        async move {
            sleep(key.name().parse::<u32>()? * SECOND).await;
            log.done(key.name()).await
        }
    });
    run.await.unwrap();
    assert_eq!(
        (log.lines(), started.elapsed().as_secs()),
        (vec!["5".into()], 11)
    );
    handle.enqueue(key("c", "late"));
    assert!(handle.pending() == 0 && matches!(handle.health(), Health::Stopped));
}

#[tokio::test(start_paused = true)]
async fn edits_during_an_outage_do_not_grow_the_backoff() {
    let (controller, log) = (Controller::keyed("outage"), Log::default());
    let (handle, seen, started) = (controller.handle(), log.clone(), Instant::now());
    tokio::spawn(controller.run(move |_| {
        let log = seen.clone();
        async move {
            if started.elapsed() < SECOND {
                return Err("down".into());
            }
            log.done("mended").await
        }
    }));
    for _ in 0..15 {
        handle.enqueue(key("c", "a"));
        sleep(SECOND / 15).await;
    }
    sleep(2 * SECOND).await;
    assert_eq!(log.count("mended"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_debounce_merges_a_burst_and_starves_no_key() {
    for (edits, while_editing, in_all) in [(20, 0, 1), (250, 3, 4)] {
        let edits = stream::iter(0..edits).then(|_| async {
            sleep(30 * SECOND / 1000).await;
            key("c", "a")
        });
        let (log, done) = (Log::default(), tokio_util::sync::CancellationToken::new());
        let (seen, guard) = (log.clone(), done.clone().drop_guard());
        let edits = edits.chain(stream::once(async {
            drop(guard);
            key("c", "a")
        }));
        let controller = Controller::keyed("calm")
            .reconcile_on(edits)
            .debounce(SECOND / 5);
        tokio::spawn(controller.run(move |_| seen.done("run")));
        done.cancelled().await;
        assert_eq!(log.count("run"), while_editing);
        sleep(SECOND).await;
        assert_eq!(log.count("run"), in_all);
    }
}
