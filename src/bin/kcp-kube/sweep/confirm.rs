//! The question before a write over many workspaces.

use crate::{connection::Connection, process::IS_EXAMPLE};
use anyhow::{Result, ensure};
use std::io::{self, IsTerminal, Write};

#[derive(clap::Args)]
pub(crate) struct Consent {
    /// Do not ask before writing, as is done on a terminal
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    /// Whether there is somebody to ask, and a reason to.
    pub(crate) fn is_needed(&self, connection: &Connection) -> bool {
        !self.yes && !IS_EXAMPLE && !connection.single && io::stdin().is_terminal()
    }
}

/// Fails unless the operator agrees to `action`, such as "Delete", on so many objects.
pub(crate) async fn ask(action: &str, objects: usize, workspaces: usize) -> Result<()> {
    let question = format!(
        "{action} {} in {}? [y/N] ",
        count(objects, "object"),
        count(workspaces, "workspace")
    );
    let answer = tokio::task::spawn_blocking(move || {
        io::stderr().write_all(question.as_bytes())?;
        io::stdin().lines().next().transpose()
    });
    let answer = answer.await??.unwrap_or_default().trim().to_lowercase();
    ensure!(
        matches!(answer.as_str(), "y" | "yes"),
        "nothing was written; --yes skips this question"
    );
    Ok(())
}

pub(crate) fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}
