//! `list`, `label`, `set` and `delete`: one pass over a resource in every workspace.

pub(crate) mod args;
mod edit;
mod health;
mod listing;
pub(crate) mod output;
mod pointer;
mod watch;
mod write;

use crate::process::{self, Status};
use anyhow::Result;
use args::{Action, Args};
use clap::error::ErrorKind;
use listing::Listing;
use output::{Closed, Output, Row};

pub(crate) use args::Verb;

/// `command` is the whole command line's definition, whose usage an error shows.
pub(crate) async fn run(verb: Verb, mut command: clap::Command) -> Status {
    let args =
        Args::new(verb).unwrap_or_else(|why| command.error(ErrorKind::InvalidValue, why).exit());
    process::start_logs("off");

    let mut output = Output::new(args.flags.output);
    let succeeded = match sweep(&args, &mut output).await {
        Ok(succeeded) => succeeded,
        // A reader may stop when it has seen enough, but writes that were cut short are not done.
        Err(error) if error.is::<Closed>() => matches!(args.action, Action::List | Action::Watch),
        Err(error) => {
            output.note(error);
            false
        }
    };
    output.end_progress();
    Status::success_if(succeeded)
}

/// Returns whether nothing failed.
async fn sweep(args: &Args, output: &mut Output) -> Result<bool> {
    let client = args.flags.connection.connect().await?;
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
