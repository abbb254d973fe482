use super::{Api, LOGS, manifest, table, version, with_flag};
use crate::{
    connection::paths::Paths,
    process::{self, Status},
    sweep::{
        args::Format,
        output::{Closed, Output},
    },
};
use anyhow::Result;
use kcp_kube::versions::{Census, WorkspaceCensus};
use serde_json::{Value, json};
use std::path::PathBuf;

/// Counts, in each workspace, the objects that are stored at each version
///
/// Exits with 1 if --check finds a loss, --retire finds a blocker, or not all objects were counted.
#[derive(clap::Args)]
pub(crate) struct VersionsArgs {
    #[command(flatten)]
    api: Api,
    /// Say what this CRD or APIResourceSchema would lose, if it replaced today's
    #[arg(long, value_name = "FILE", conflicts_with = "workspace")]
    check: Option<PathBuf>,
    /// Say whether this version may be unserved and dropped
    #[arg(long, value_name = "VERSION", value_parser = version, conflicts_with = "workspace")]
    retire: Option<String>,
}

pub(crate) async fn report(args: &VersionsArgs) -> Status {
    process::start_logs(LOGS);
    Status::report(run(args).await)
}

async fn run(args: &VersionsArgs) -> Result<bool> {
    let read = |path| manifest::read(path, &args.api.resource);
    let proposed = args.check.as_deref().map(read).transpose()?;
    let (versions, paths) = args.api.connect().await?;
    let (mut findings, mut passes) = (Vec::new(), true);
    let census = match &proposed {
        Some(proposed) => {
            let check = versions.check(proposed).await.map_err(with_flag)?;
            findings.extend(check.pruned().iter().map(ToString::to_string));
            findings.extend(check.blockers().iter().map(ToString::to_string));
            passes = check.is_safe();
            findings.push(format!(
                "the definition is {}",
                if passes { "safe" } else { "not safe" }
            ));
            check.census().clone()
        }
        None => versions.census().await.map_err(with_flag)?,
    };
    if let Some(version) = &args.retire {
        let blockers = census.blockers(version);
        findings.extend(blockers.iter().map(ToString::to_string));
        passes &= blockers.is_empty();
        findings.push(verdict(&census, version, blockers.is_empty()));
    }
    paths.settled().await;
    match print(args.api.output, &census, &paths, findings) {
        // A reader may stop when it has seen enough.
        Err(error) if !error.is::<Closed>() => Err(error),
        _ => Ok(passes && table::is_complete(&census)),
    }
}

fn verdict(census: &Census, version: &str, may_go: bool) -> String {
    let workspaces = || census.workspaces().iter();
    if !may_go {
        format!("{version} has to stay")
    } else if !workspaces().any(|it| it.served().any(|served| served == version)) {
        format!("no workspace serves {version}, and it may be dropped")
    } else if workspaces().all(WorkspaceCensus::sees_storage) {
        format!("{version} may be unserved and dropped")
    } else {
        format!(
            "{version} may be unserved and dropped, going by the records; only a shard's admin can count what is stored"
        )
    }
}

fn print(format: Format, census: &Census, paths: &Paths, mut findings: Vec<String>) -> Result<()> {
    let output = Output::new(format);
    if let Some(why) = census.beyond_source() {
        output.note(format_args!("the export may have other consumers: {why}"));
    }
    for gap in census.gaps() {
        output.note(format_args!("workspaces may be missing: {gap}"));
    }
    for workspace in census.workspaces() {
        for problem in workspace.problems() {
            output.note(format_args!("workspace {}: {problem}", workspace.cluster()));
        }
    }
    if let Format::Json = format {
        for finding in findings {
            output.note(finding);
        }
        return (census.workspaces().iter())
            .try_for_each(|it| output.line(line(it, paths).to_string()));
    }
    if findings.is_empty() {
        findings.push(table::next_step(census));
    }
    let lines = table::lines(census, paths)
        .into_iter()
        .chain([String::new()]);
    lines.chain(findings).try_for_each(|line| output.line(line))
}

fn line(workspace: &WorkspaceCensus, paths: &Paths) -> Value {
    json!({
        "cluster": workspace.cluster().as_str(),
        "path": table::path(workspace, paths),
        "identity": workspace.identity(),
        "served": Vec::from_iter(workspace.served()),
        "storage": workspace.storage(),
        "onRecord": workspace.on_record(),
        "stored": workspace.stored(),
        "unknown": workspace.unknown(),
    })
}
