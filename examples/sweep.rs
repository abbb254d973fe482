//! `kcp-kube list`, `label`, `set` and `delete` as a program of their own. Try `sweep --help`.

#[allow(dead_code, reason = "each program uses a part")]
#[path = "../src/bin/kcp-kube/connection/mod.rs"]
mod connection;
#[allow(dead_code, unused_imports, reason = "each program uses a part")]
#[path = "../src/bin/kcp-kube/process/mod.rs"]
mod process;
#[path = "../src/bin/kcp-kube/sweep/mod.rs"]
mod sweep;

use clap::{CommandFactory, Parser};

/// Lists, labels, edits or deletes a resource in every workspace, each at its own API version.
///
/// Exits with 0 when nothing failed, 1 otherwise, and 2 for wrong usage. RUST_LOG turns on logs.
#[derive(Parser)]
#[command(name = "sweep", version)]
struct Args {
    #[command(subcommand)]
    verb: sweep::Verb,
}

#[tokio::main]
async fn main() {
    process::exit(sweep::run(Args::parse().verb, Args::command()).await)
}
