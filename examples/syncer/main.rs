//! `kcp-kube sync` as a program of its own, with a demo. Try `syncer --demo`.

#[allow(dead_code, reason = "each program uses a part")]
#[path = "../../src/bin/kcp-kube/connection/mod.rs"]
mod connection;
mod demo;
#[allow(dead_code, unused_imports, reason = "each program uses a part")]
#[path = "../../src/bin/kcp-kube/process/mod.rs"]
mod process;
#[path = "../../src/bin/kcp-kube/service/mod.rs"]
mod service;
#[path = "../../src/bin/kcp-kube/sync/mod.rs"]
mod sync;

use clap::{Args, Command, FromArgMatches, arg};
use process::Status;

#[tokio::main]
async fn main() {
    // Not derived: a struct could not be filled when --demo stands in for the required flags.
    let demo = arg!(--demo "Show one object's life on embedded servers, and exit").exclusive(true);
    let matches = sync::Args::augment_args(Command::new("syncer"))
        .arg(demo)
        .get_matches();
    process::exit(if matches.get_flag("demo") {
        process::start_logs("warn");
        Status::report(demo::run().await.map(|()| true))
    } else {
        let args = sync::Args::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        sync::run(&args).await
    })
}
