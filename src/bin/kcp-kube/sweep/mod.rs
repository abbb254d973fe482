//! Lists, labels, edits or deletes a resource in every workspace of a kcp. Try `sweep --help`.

mod args;
#[path = "../common/mod.rs"]
mod common;
mod edit;
mod health;
mod listing;
mod output;
mod pointer;
mod watch;
mod write;

use anyhow::Result;
use args::{Action, Args};
use listing::Listing;
use output::{Closed, Output, Row};

#[tokio::main]
async fn main() {
    let args = Args::from_command_line();
    common::start_logs("off");

    let mut output = Output::new(args.flags.output);
    let succeeded = match run(&args, &mut output).await {
        Ok(succeeded) => succeeded,
        // A reader may stop when it has seen enough, but writes that were cut short are not done.
        Err(error) if error.is::<Closed>() => matches!(args.action, Action::List | Action::Watch),
        Err(error) => {
            output.note(error);
            false
        }
    };
    output.end_progress();
    // Returning would wait for an exec plugin that hangs.
    std::process::exit(i32::from(!succeeded));
}

/// Returns whether nothing failed.
async fn run(args: &Args, output: &mut Output) -> Result<bool> {
    let flags = &args.flags;
    let client = common::connect(
        flags.kubeconfig.as_deref(),
        flags.endpoint_slice.as_deref(),
        flags.single,
    )
    .await?;
    let listing = Listing::start(&client, args)?;
    if let Action::Watch = args.action {
        return watch::run(&client, listing, output).await;
    }

    output.begin_progress("listing", None);
    let (objects, is_complete) = listing.finish(&client, output).await?;
    output.end_progress();
    if objects.is_empty() && is_complete {
        output.note("no objects found");
    }
    output.make_room_for(&objects);
    if let Action::Write(edit) = &args.action {
        return Ok(write::all(&client, objects, edit, &args.flags, output).await? && is_complete);
    }
    for object in &objects {
        output.row(&Row::event(object, "added"))?;
    }
    Ok(is_complete)
}
