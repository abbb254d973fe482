//! Rows go to stdout, each flushed at once. Notes and the progress bar go to stderr.

use super::{
    args::Format,
    row::{News, Row},
};
use crate::process;
use anyhow::{Result, anyhow};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use std::{
    collections::HashMap,
    fmt::Display,
    io::{self, IsTerminal, Write},
    time::Duration,
};

/// One longer cell, such as a list of a thousand finalizers, does not widen all other rows.
const MAX_WIDTH: usize = 320;

/// Nobody reads stdout any more.
#[derive(Debug, thiserror::Error)]
#[error("stdout is closed")]
pub(crate) struct Closed;

pub(crate) struct Output {
    format: Format,
    /// By title.
    widths: HashMap<&'static str, usize>,
    has_header: bool,
    pub(crate) progress: ProgressBar,
}

impl Output {
    pub(crate) fn new(format: Format) -> Self {
        Self {
            format,
            widths: HashMap::new(),
            has_header: false,
            progress: ProgressBar::hidden(),
        }
    }

    /// Fits the table's columns to these rows. Those of a watch cannot be measured first.
    pub(crate) fn make_room_for<'a>(&mut self, rows: impl Iterator<Item = Row<'a>>) {
        if let Format::Table = self.format {
            for (title, _, text) in rows.flat_map(|row| row.cells()) {
                self.widen(title, title.len(), &text);
            }
        }
    }

    pub(crate) fn row(&mut self, row: &Row) -> Result<()> {
        self.progress.inc(1);
        if let Format::Json = self.format {
            return self.line(serde_json::to_string(row)?);
        }
        let (mut header, mut line) = (String::new(), String::new());
        for (title, usual, text) in row.cells() {
            let width = self.widen(title, usual, &text);
            header += &format!("{title:width$}  ");
            line += &format!("{:width$}  ", if text.is_empty() { "-" } else { &text });
        }
        let (title, news) = match row.news {
            News::Event(event) => ("EVENT", event),
            News::Result(result) => ("RESULT", result),
        };
        if !std::mem::replace(&mut self.has_header, true) {
            self.line(header + title)?;
        }
        match &row.error {
            Some(error) => self.line(format!("{line}{news}: {error}")),
            None => self.line(line + news),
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
        self.progress.suspend(|| process::note(note));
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

    /// The column's width, once it has room for `text`.
    fn widen(&mut self, title: &'static str, least: usize, text: &str) -> usize {
        let width = self.widths.entry(title).or_insert(least);
        *width = text.chars().count().min(MAX_WIDTH).max(*width);
        *width
    }

    pub(crate) fn line(&self, line: String) -> Result<()> {
        let line = match self.format {
            Format::Table => process::printable(&line),
            Format::Json => process::escaped(&line),
        };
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
