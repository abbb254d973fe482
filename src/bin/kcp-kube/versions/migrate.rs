use super::{Api, LOGS, with_flag};
use crate::{
    connection::paths::Paths,
    process::{self, Status},
    sweep::{
        confirm::{self, Consent},
        output::Output,
        row::{News, Row},
    },
};
use anyhow::Result;
use kcp_kube::{
    Object,
    versions::{MigrationEvent, MigrationResult, Versions, WorkspaceCensus},
};

/// Rewrites every object that is not stored at its workspace's storage version
///
/// Exits with 1 if it leaves anything unverified. It may be killed and run again.
#[derive(clap::Args)]
pub(crate) struct MigrateArgs {
    #[command(flatten)]
    api: Api,
    /// Migrate every API of this name, whichever export or CRD defines it
    #[arg(long, conflicts_with = "identity")]
    all: bool,
    /// Have the server check each write, and store nothing
    #[arg(long)]
    dry_run: bool,
    /// Rewrite objects even if that prunes fields which the storage version lacks
    #[arg(long)]
    allow_loss: bool,
    /// Once all is verified, leave only the storage version on record
    #[arg(long)]
    trim: bool,
    #[command(flatten)]
    consent: Consent,
}

pub(crate) async fn migrate(args: &MigrateArgs) -> Status {
    process::start_logs(LOGS);
    Status::report(run(args).await)
}

async fn run(args: &MigrateArgs) -> Result<bool> {
    let (versions, paths) = args.api.connect().await?;
    if !args.dry_run && args.consent.is_needed(&args.api.connection) {
        ask(&versions).await?;
    }
    paths.settled().await;
    let mut migration = versions.migration();
    if args.all {
        migration = migration.all();
    }
    if args.dry_run {
        migration = migration.dry_run();
    }
    if args.allow_loss {
        migration = migration.allow_loss();
    }
    if args.trim {
        migration = migration.trim();
    }
    let mut output = Output::new(args.api.output);
    output.begin_progress("migrating", Some(0));
    let (mut visited, mut printed, mut awaited) = (0, Ok(()), String::new());
    let report = migration.run(|event| {
        match event {
            MigrationEvent::Found(objects) => output.progress.inc_length(objects as u64),
            MigrationEvent::Visited => visited += 1,
            MigrationEvent::Waiting(reason) if reason.to_string() != awaited => {
                awaited = reason.to_string();
                output.note(format_args!("waiting: {awaited}"));
            }
            MigrationEvent::Finished(object, version, result) if printed.is_ok() => {
                printed = output.row(&row(&object, &version, &result, &paths));
            }
            _ => {}
        }
        output.progress.set_position(visited);
    });
    let report = report.await;
    output.end_progress();
    let report = report.map_err(with_flag)?;
    for problem in report.problems() {
        output.note(problem);
    }
    output.note(format_args!(
        "{} migrated, {} current, {} failed; records trimmed: {}",
        report.migrated(),
        report.current(),
        report.failed(),
        report.trimmed()
    ));
    if args.dry_run {
        output.note("this was a dry run: nothing was stored");
    }
    printed.map(|()| report.is_verified())
}

async fn ask(versions: &Versions) -> Result<()> {
    let census = versions.census().await.map_err(with_flag)?;
    let outdated = |workspace: &WorkspaceCensus| {
        let stored = workspace.stored().iter();
        let old = stored.filter(|(version, _)| workspace.storage() != Some(version));
        old.map(|(_, count)| count).sum::<usize>() + workspace.unknown().unwrap_or_default()
    };
    let counts = census.workspaces().iter().map(outdated);
    let workspaces = counts.clone().filter(|count| *count > 0).count();
    confirm::ask("Migrate about", counts.sum(), workspaces).await
}

fn row<'a>(object: &'a Object, version: &str, result: &MigrationResult, paths: &Paths) -> Row<'a> {
    let mut row = Row::event(object, "");
    row.path = Some(paths.get(object.cluster()));
    row.api_version = match object.resource().group() {
        "" => version.to_owned(),
        group => format!("{group}/{version}"),
    };
    row.news = News::Result(match result {
        MigrationResult::Migrated => "migrated",
        MigrationResult::Current => "current",
        _ => "failed",
    });
    if let MigrationResult::Failed(error) = result {
        row.error = Some(error.to_string());
    }
    row
}
