//! `list`, `label`, `set`, `delete` and `finalizer`: one pass over a resource in every workspace.

pub(crate) mod args;
pub(crate) mod confirm;
mod edit;
mod health;
mod listing;
pub(crate) mod output;
mod pointer;
pub(crate) mod row;
mod selection;
mod watch;
mod write;

use crate::{
    connection::paths::Paths,
    process::{self, Status},
};
use anyhow::Result;
use args::{Action, Args};
use clap::error::ErrorKind;
use kcp_kube::Object;
use listing::Listing;
use output::{Closed, Output};
use row::{Deletion, Row};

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
    let access = args.flags.connection.open().await?;
    let (client, paths) = (
        &access.client,
        Paths::start_for(&access, &args.flags.workspaces)?,
    );
    let listing = Listing::start(client, args)?;
    if let Action::Watch = args.action {
        return watch::run(client, listing, paths, args, output).await;
    }

    output.begin_progress("listing", None);
    let (mut objects, mut is_complete) = listing.finish(client, output).await?;
    if let Some(paths) = paths.as_ref().filter(|_| !objects.is_empty()) {
        is_complete &= selection::in_workspaces(&mut objects, paths, args, output).await;
    }
    output.end_progress();
    selection::for_action(&mut objects, args, output);
    if objects.is_empty() && is_complete {
        output.note("no objects found");
    }
    // Now, because deleting a workspace takes its path with it.
    let paths = paths.map(|paths| paths.snapshot(objects.iter().map(Object::cluster)));
    let row = |object| {
        let mut row = Row::event(object, "added");
        if let Some(paths) = &paths {
            row.path = Some(paths.get(object.cluster()).cloned());
        }
        if args.only_deleting && matches!(args.action, Action::List) {
            row.deletion = Deletion::of(object);
        }
        row
    };
    output.make_room_for(objects.iter().map(row));
    if let Action::Write(edit) = &args.action {
        return Ok(
            write::all(client, &objects, row, edit, &args.flags, output).await? && is_complete,
        );
    }
    for object in &objects {
        output.row(&row(object))?;
    }
    Ok(is_complete)
}
