//! Compares the strict embedded server with what a real kcp answered, as `answers.txt` has it.
//!
//! To record the file anew, run this test with a real kcp and `KCP_KUBE_RECORD=1`.

mod exports;
mod normalize;
mod objects;
mod session;
mod types;
mod wildcards;
mod workspaces;

use std::io::Write;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all};
use kcp_kube::testing::Kcp;

use self::session::{Server, Session};
use crate::support::{World, text};

const FILE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/suite/fidelity/kcp/answers.txt"
);
const RECORD: &str = "KCP_KUBE_RECORD";
const REVISION: &str = "# revision: ";

type Script = for<'a> fn(&'a Session) -> LocalBoxFuture<'a, ()>;

macro_rules! scripts {
    ($($module:ident::$name:ident),* $(,)?) => {
        &[$((stringify!($name), |session| $module::$name(session).boxed_local())),*]
    };
}

const SCRIPTS: &[(&str, Script)] = scripts![
    wildcards::wildcards_of_a_shard,
    wildcards::mixed_kinds_and_scopes,
    exports::exports_bindings_and_slices,
    exports::virtual_workspace,
    exports::identities,
    exports::claims,
    workspaces::life_of_a_workspace,
    workspaces::initializers_and_terminators,
    types::types_and_shards,
    types::a_workspace_without_a_creator,
    exports::a_provider_at_work,
    objects::versions_without_conversion,
    objects::validation_collection_and_reviews,
];

/// Runs every script, each in workspaces of its own, and returns the requests with their answers.
async fn transcript(server: &Server) -> String {
    let run = async |(name, script): &(&str, Script)| {
        let session = Session::open(server).await;
        let outcome = AssertUnwindSafe(script(&session)).catch_unwind().await;
        let lines = session.close().await;
        outcome.map(|()| format!("\n## {name}\n{lines}"))
    };
    let sections = join_all(SCRIPTS.iter().map(run)).await.into_iter();
    let sections: Result<String, _> = sections.collect();
    sections.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Each request with its answer.
fn exchanges(transcript: &str) -> Vec<(&str, &str)> {
    let lines = transcript.lines();
    let lines: Vec<_> = lines
        .filter(|l| !l.is_empty() && !l.starts_with('#'))
        .collect();
    lines.chunks(2).map(|pair| (pair[0], pair[1])).collect()
}

#[track_caller]
fn assert_as_recorded(transcript: &str) {
    let file = std::fs::read_to_string(FILE).unwrap();
    let (recorded, actual) = (exchanges(&file), exchanges(transcript));
    assert!(recorded.len() >= 150, "{} requests", recorded.len());
    assert!(
        recorded.iter().map(|e| e.0).eq(actual.iter().map(|e| e.0)),
        "the requests have changed: record them anew, with a real kcp and {RECORD}=1"
    );
    let differences: Vec<_> = (recorded.iter().zip(&actual))
        .filter(|(recorded, actual)| recorded != actual)
        .map(|((request, kcp), (_, got))| format!("{request}\n  recorded:{kcp}\n  got:     {got}"))
        .collect();
    let (count, all) = (differences.len(), differences.join("\n"));
    assert!(count == 0, "{count} answers differ:\n{all}");
}

#[tokio::test]
async fn the_strict_server_answers_as_recorded() {
    let kcp = Kcp::start_strict().await.unwrap();
    assert_as_recorded(&transcript(&Server::embedded(&kcp)).await);
}

#[tokio::test]
async fn a_real_kcp_answers_as_recorded() {
    let Some(world) = World::empty_on_kcp().await else {
        return;
    };
    let kcp = world.real_kcp().unwrap();
    let server = Server::real(kcp);
    let version = server.version().await;
    let revision = format!("{REVISION}{}", text(&version["gitCommit"]));
    let recorded = std::fs::read_to_string(FILE).unwrap_or_default();
    if kcp.shards().len() > 1 {
        not_compared("answers.txt is for one shard");
    } else if std::env::var_os(RECORD).is_some_and(|value| !value.is_empty()) {
        let release = text(&version["gitVersion"]);
        let header = format!(
            "# What kcp {release} answered, with one shard. Never edit this by hand: see mod.rs.\n{revision}\n"
        );
        std::fs::write(FILE, header + &transcript(&server).await).unwrap();
    } else if recorded.lines().any(|line| line == revision) {
        assert_as_recorded(&transcript(&server).await);
    } else {
        not_compared("answers.txt was recorded from another revision");
    }
}

/// Another kcp may rightly answer otherwise, so this is no failure even where a skip is.
fn not_compared(why: &str) {
    // The test runner would hide `eprintln!`.
    let line = format!("\n*** NOT COMPARED with this kcp: {why}\n");
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}
