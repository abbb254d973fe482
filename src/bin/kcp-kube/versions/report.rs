use super::{Api, table};
use crate::{
    process::{self, Status},
    sweep::{args::Format, output::Output},
};
use anyhow::{Result, anyhow};
use kcp_kube::versions::{Census, Definition, WorkspaceCensus};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

/// Counts, in each workspace, the objects that are stored at each version
///
/// Exits with 1 if --check finds a loss, --retire finds a blocker, or a shard was not reached.
#[derive(clap::Args)]
pub(crate) struct VersionsArgs {
    #[command(flatten)]
    api: Api,
    /// Say what this CRD or APIResourceSchema would lose, if it replaced today's
    #[arg(long, value_name = "FILE")]
    check: Option<PathBuf>,
    /// Say whether this version may be unserved and dropped
    #[arg(long, value_name = "VERSION")]
    retire: Option<String>,
}

pub(crate) async fn report(args: &VersionsArgs) -> Status {
    process::start_logs("warn");
    Status::report(run(args).await)
}

async fn run(args: &VersionsArgs) -> Result<bool> {
    let proposed = args.check.as_deref().map(read).transpose()?;
    if let Some(version) = &args.retire {
        args.api.resource.clone().with_version(version)?;
    }
    let versions = args.api.connect().await?;
    let (mut findings, mut passes) = (Vec::new(), true);
    let census = match &proposed {
        Some(proposed) => {
            let check = versions.check(proposed).await?;
            findings.extend(check.pruned().iter().map(ToString::to_string));
            findings.extend(check.blockers().iter().map(ToString::to_string));
            passes = check.is_safe();
            findings.push(format!(
                "the definition is {}",
                if passes { "safe" } else { "not safe" }
            ));
            check.census().clone()
        }
        None => versions.census().await?,
    };
    if let Some(version) = &args.retire {
        let blockers = census.blockers(version);
        findings.extend(blockers.iter().map(ToString::to_string));
        passes &= blockers.is_empty();
        let verdict = if blockers.is_empty() {
            "may be unserved and dropped"
        } else {
            "has to stay"
        };
        findings.push(format!("{version} {verdict}"));
    }
    print(
        &Output::new(args.api.output),
        args.api.output,
        &census,
        findings,
    )?;
    Ok(passes && census.gaps().is_empty())
}

fn read(path: &Path) -> Result<Definition> {
    let parse = || -> Result<Definition> {
        let manifest: Value = serde_saphyr::from_str(&std::fs::read_to_string(path)?)?;
        Ok(Definition::new(&manifest)?)
    };
    parse().map_err(|error| anyhow!("{}: {error}", path.display()))
}

fn print(
    output: &Output,
    format: Format,
    census: &Census,
    mut findings: Vec<String>,
) -> Result<()> {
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
        return (census.workspaces().iter()).try_for_each(|it| output.line(line(it).to_string()));
    }
    if findings.is_empty() {
        findings.push(table::next_step(census));
    }
    let lines = table::lines(census)
        .into_iter()
        .chain([String::new()])
        .chain(findings);
    // Tenants choose some of this text, and must not be able to steer the operator's terminal.
    lines
        .map(|line| line.replace(char::is_control, "?"))
        .try_for_each(|line| output.line(line))
}

fn line(workspace: &WorkspaceCensus) -> Value {
    json!({
        "cluster": workspace.cluster().as_str(),
        "path": workspace.path(),
        "identity": workspace.identity(),
        "served": Vec::from_iter(workspace.served()),
        "storage": workspace.storage(),
        "onRecord": workspace.on_record(),
        "stored": workspace.stored(),
        "unknown": workspace.unknown(),
    })
}
