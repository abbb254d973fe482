//! Rows go to stdout, each flushed at once. Notes and the progress bar go to stderr.

use super::args::Format;
use crate::process::NAME;
use anyhow::{Result, anyhow};
use indicatif::{ProgressBar, ProgressStyle};
use kcp_kube::{Object, Outcome, Route};
use serde::Serialize;
use serde_json::json;
use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    time::Duration,
};

const HEADER: [&str; 5] = ["CLUSTER", "NAMESPACE", "NAME", "RESOURCE", "APIVERSION"];

/// Nobody reads stdout any more.
#[derive(Debug, thiserror::Error)]
#[error("stdout is closed")]
pub(crate) struct Closed;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Row<'a> {
    cluster: &'a str,
    /// Empty for a cluster-scoped object.
    namespace: &'a str,
    name: &'a str,
    uid: &'a str,
    resource: String,
    pub(crate) api_version: String,
    #[serde(flatten)]
    pub(crate) news: News,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum News {
    Event(&'static str),
    Result(&'static str),
}

impl<'a> Row<'a> {
    pub(crate) fn event(object: &'a Object, event: &'static str) -> Self {
        Self::new(object, None, News::Event(event))
    }

    pub(crate) fn result(object: &'a Object, outcome: Outcome, route: &Route) -> Self {
        Self::new(object, Some(route), News::Result(outcome.as_str()))
    }

    pub(crate) fn failure(object: &'a Object, error: &dyn Display, route: Option<Route>) -> Self {
        Self {
            error: Some(error.to_string()),
            ..Self::new(object, route.as_ref(), News::Result("failed"))
        }
    }

    pub(crate) fn is_failure(&self) -> bool {
        self.error.is_some()
    }

    fn new(object: &'a Object, route: Option<&Route>, news: News) -> Self {
        Self {
            cluster: object.cluster().as_str(),
            namespace: object.namespace().unwrap_or_default(),
            name: object.name(),
            uid: object.uid(),
            resource: object.resource().group_resource().to_string(),
            api_version: route.map_or_else(|| listed_api_version(object), Route::api_version),
            news,
            error: None,
        }
    }

    fn cells(&self) -> [&str; 5] {
        [
            self.cluster,
            self.namespace,
            self.name,
            &self.resource,
            &self.api_version,
        ]
    }
}

/// The version that the object is stored at if the server says so, else the one that it was listed
/// at. Asking each workspace's discovery would slow a list down.
fn listed_api_version(object: &Object) -> String {
    let listed = object.resource();
    let prefix = match listed.group() {
        "" => String::new(),
        group => format!("{group}/"),
    };
    let stored = (object.original_api_version())
        .and_then(|annotation| annotation.strip_prefix(&prefix))
        .and_then(|version| listed.clone().with_version(version).ok());
    prefix
        + stored
            .as_ref()
            .unwrap_or(listed)
            .version()
            .unwrap_or_default()
}

pub(crate) struct Output {
    format: Format,
    widths: [usize; 5],
    has_header: bool,
    pub(crate) progress: ProgressBar,
}

impl Output {
    pub(crate) fn new(format: Format) -> Self {
        Self {
            format,
            // Enough for most rows of a watch, which cannot be measured first.
            widths: [16, 12, 24, 20, 14],
            has_header: false,
            progress: ProgressBar::hidden(),
        }
    }

    /// Fits the table's columns to these objects.
    pub(crate) fn make_room_for(&mut self, objects: &[Object]) {
        if let Format::Table = self.format {
            self.widths = HEADER.map(str::len);
            for object in objects {
                self.widen(Row::event(object, "").cells());
            }
        }
    }

    pub(crate) fn row(&mut self, row: &Row) -> Result<()> {
        self.progress.inc(1);
        if let Format::Json = self.format {
            return self.line(serde_json::to_string(row)?);
        }
        let (title, news) = match row.news {
            News::Event(event) => ("EVENT", event),
            News::Result(result) => ("RESULT", result),
        };
        self.widen(row.cells());
        if !std::mem::replace(&mut self.has_header, true) {
            self.table_line(HEADER, title)?;
        }
        match &row.error {
            Some(error) => self.table_line(row.cells(), &format!("{news}: {error}")),
            None => self.table_line(row.cells(), news),
        }
    }

    pub(crate) fn synced(&self) -> Result<()> {
        match self.format {
            Format::Json => return self.line(json!({"event": "synced"}).to_string()),
            Format::Table => self.note("synced; watching for changes"),
        }
        Ok(())
    }

    pub(crate) fn waiting(&self, reason: &str) -> Result<()> {
        match self.format {
            Format::Json => {
                return self.line(json!({"event": "waiting", "reason": reason}).to_string());
            }
            Format::Table => self.note(format_args!("waiting: {reason}")),
        }
        Ok(())
    }

    pub(crate) fn note(&self, note: impl Display) {
        // There is nowhere to report that stderr is closed.
        let _ = self
            .progress
            .suspend(|| writeln!(io::stderr(), "{NAME}: {note}"));
    }

    /// Shows a bar of this many rows, or else a spinner, if stderr is a terminal.
    pub(crate) fn begin_progress(&mut self, what: &'static str, rows: Option<usize>) {
        let (bar, template) = match rows {
            Some(rows) => (
                ProgressBar::new(rows as u64),
                "{msg} {wide_bar} {pos}/{len} {eta}",
            ),
            None => (ProgressBar::new_spinner(), "{msg} {spinner} {elapsed}"),
        };
        if let (false, Ok(style)) = (bar.is_hidden(), ProgressStyle::with_template(template)) {
            self.progress = bar.with_style(style).with_message(what);
            self.progress.enable_steady_tick(Duration::from_millis(100));
        }
    }

    pub(crate) fn end_progress(&mut self) {
        std::mem::replace(&mut self.progress, ProgressBar::hidden()).finish_and_clear();
    }

    fn widen(&mut self, cells: [&str; 5]) {
        for (width, cell) in self.widths.iter_mut().zip(cells) {
            *width = cell.chars().count().max(*width);
        }
    }

    fn table_line(&self, cells: [&str; 5], last: &str) -> Result<()> {
        let cells = cells.map(|cell| if cell.is_empty() { "-" } else { cell });
        let padded =
            (cells.iter().zip(self.widths)).map(|(cell, width)| format!("{cell:width$}  "));
        // Tenants choose names, and must not be able to steer the operator's terminal.
        self.line((padded.collect::<String>() + last).replace(char::is_control, "?"))
    }

    pub(crate) fn line(&self, line: String) -> Result<()> {
        let mut stdout = io::stdout().lock();
        let shares_screen = !self.progress.is_hidden() && stdout.is_terminal();
        let write = || {
            stdout
                .write_all((line + "\n").as_bytes())
                .and_then(|()| stdout.flush())
        };
        let written = if shares_screen {
            self.progress.suspend(write)
        } else {
            write()
        };
        written.map_err(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => Closed.into(),
            _ => anyhow!("cannot write to stdout: {error}"),
        })
    }
}
