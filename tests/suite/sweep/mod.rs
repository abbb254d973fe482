//! The program and the examples, run as an operator runs them.
#![cfg(unix)]

mod chores;
mod failures;
mod kcp;
mod listing;
pub(crate) mod program;
mod service;
mod subcommands;
mod terminal;
mod usage;
mod writing;

#[test]
fn quickstart_writes_at_three_versions() {
    let output = std::process::Command::new(crate::support::example("quickstart"))
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{output:?}");
    for (team, version) in [("red", "v1"), ("green", "v2"), ("blue", "v3beta1")] {
        for outcome in ["updated", "deleted"] {
            let parts = [
                &format!("root:{team} "),
                outcome,
                &format!("/example.io/{version}/"),
            ];
            assert!(
                text.lines()
                    .any(|line| parts.iter().all(|part| line.contains(part))),
                "{text}"
            );
        }
    }
}
