//! The `kcp-kube` program. `docs/cli.md` is its manual.
//!
//! The examples `sweep`, `gc`, `claims` and `syncer` include these modules by path. So their
//! subcommands use only `connection` and `process`, and their crates are dev-dependencies too.

mod claims;
mod connection;
mod gc;
mod process;
mod sweep;
mod sync;
mod versions;

use clap::{CommandFactory, Parser};

/// Works on the objects of every workspace of a kcp, each at its own API version.
///
/// Exits with 0 when nothing failed, 1 otherwise, and 2 for wrong usage. RUST_LOG chooses the logs.
#[derive(Parser)]
#[command(name = "kcp-kube", version)]
enum Command {
    #[command(flatten)]
    Sweep(sweep::Verb),
    Gc(gc::Args),
    Claims(claims::Args),
    Sync(sync::Args),
    Versions(versions::VersionsArgs),
    Migrate(versions::MigrateArgs),
}

#[tokio::main]
async fn main() {
    process::exit(match Command::parse() {
        Command::Sweep(verb) => sweep::run(verb, Command::command()).await,
        Command::Gc(args) => gc::run(&args, args.connection.connect()).await,
        Command::Claims(args) => claims::run(&args).await,
        Command::Sync(args) => sync::run(&args).await,
        Command::Versions(args) => versions::report(&args).await,
        Command::Migrate(args) => versions::migrate(&args).await,
    })
}
