//! The `kcp-kube` program. `docs/cli.md` is its manual.
//!
//! The examples `sweep`, `gc`, `claims` and `syncer` include these modules by path. So their
//! subcommands use only `connection`, `process` and `service`, and their crates are dev-dependencies too.

mod arguments;
mod claims;
mod connection;
mod gc;
mod process;
mod service;
mod sweep;
mod sync;
mod versions;

use clap::{CommandFactory, FromArgMatches, Parser};
use clap_complete::Shell;
use process::Status;
use std::{ffi::OsString, io::Write, path::Path};

/// Under this name, kubectl runs the program for `kubectl kcp-kube`.
const PLUGIN: &str = "kubectl-kcp_kube";

/// Works on the objects of every workspace of a kcp, each at its own API version.
///
/// A subcommand's flags, such as --kubeconfig, --context and --all-shards, may also stand before it.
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
    /// Prints a script that completes subcommands and flags in this shell
    #[command(alias = "completion")]
    Completions {
        shell: Shell,
    },
}

#[tokio::main]
async fn main() {
    let arguments = Vec::from_iter(std::env::args_os());
    let mut command = Command::command();
    if arguments.first().is_some_and(is_plugin) {
        command = command.bin_name("kubectl kcp-kube");
    }
    let arguments = arguments::subcommands_first(&command, arguments);
    let matches = command.clone().get_matches_from(arguments);
    let parsed = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    process::exit(match parsed {
        Command::Sweep(verb) => sweep::run(verb, command).await,
        Command::Gc(args) => gc::run(&args).await,
        Command::Claims(args) => claims::run(&args).await,
        Command::Sync(args) => sync::run(&args).await,
        Command::Versions(args) => versions::report(&args).await,
        Command::Migrate(args) => versions::migrate(&args).await,
        Command::Completions { shell } => print_completions(shell),
    })
}

fn is_plugin(program: &OsString) -> bool {
    Path::new(program).file_stem() == Some(PLUGIN.as_ref())
}

fn print_completions(shell: Shell) -> Status {
    // `generate` would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), process::NAME, &mut script);
    // For bash, it spells the dash in the program's name in two ways, and then completes no flag.
    let script = String::from_utf8_lossy(&script).replace("kcp__subcmd__kube", "kcp__kube");
    Status::success_if(std::io::stdout().write_all(script.as_bytes()).is_ok())
}
