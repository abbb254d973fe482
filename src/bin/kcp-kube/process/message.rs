//! Text for the operator: safe for a terminal, and with the names of flags and shards in it.

use super::{IS_EXAMPLE, NAME, logs};
use parking_lot::Mutex;
use std::{
    collections::BTreeMap,
    fmt::Display,
    io::{self, Write},
};

/// The names of the shards that this process has come across, by URL.
static SHARDS: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

/// Whether `c` can steer a terminal, or reorder what it shows.
fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Tenants choose names and messages, and must not be able to steer the operator's terminal.
pub(crate) fn printable(text: &str) -> String {
    text.replace(is_unprintable, "?")
}

/// As [`printable`], but JSON keeps its meaning.
pub(crate) fn escaped(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unprintable(c) {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Prints `text` on stdout. A reader that has left, such as `head`, is no failure.
pub(crate) fn print(text: &str) -> io::Result<()> {
    let text = String::from_iter(text.lines().map(|line| printable(line) + "\n"));
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// Prints one line on stderr.
pub(crate) fn note(note: impl Display) {
    let note = explain(note);
    if logs::is_json() {
        return logs::write_json("WARN", &note);
    }
    // There is nowhere to report that stderr is closed.
    let _ = writeln!(io::stderr(), "{NAME}: {}", printable(&note));
}

/// Prints why the process ends. A parser's message has several lines.
pub(super) fn fatal(error: impl Display) {
    let error = explain(error);
    if logs::is_json() {
        return logs::write_json("ERROR", &error);
    }
    let lines = Vec::from_iter(error.lines().map(printable));
    let _ = writeln!(io::stderr(), "{NAME}: {}", lines.join("\n"));
}

/// Has messages about `url` name the shard from now on.
pub(crate) fn name_shard(url: &str, name: &str) {
    SHARDS.lock().insert(url.to_owned(), name.to_owned());
}

/// The shard whose URL is in `text`.
pub(crate) fn shard_in(text: &str) -> Option<String> {
    let shards = SHARDS.lock();
    let found = shards.iter().find(|(url, _)| mentions(text, url));
    found.map(|(_, name)| name.clone())
}

/// Whether `text` has `url`, and not just a longer host name or port.
pub(crate) fn mentions(text: &str, url: &str) -> bool {
    text.match_indices(url).any(|(at, _)| {
        let rest = &text[at + url.len()..];
        let rest = rest.strip_prefix([':', '.', '-']).unwrap_or(rest);
        !rest.starts_with(|c: char| c.is_ascii_alphanumeric())
    })
}

/// Turns the library's advice into flags, and names the shard that a message is about.
fn explain(message: impl Display) -> String {
    let mut message = message.to_string();
    if IS_EXAMPLE {
        return message;
    }
    if message.contains("single-cluster source") && !message.contains("(--single)") {
        message += " (--single)";
    }
    message = message.replace("the context shard-base", "--context shard-base");
    let has_several = SHARDS.lock().len() > 1;
    match shard_in(&message).filter(|_| has_several) {
        Some(shard) => format!("shard {shard}: {}", with_shard_flag(message, &shard)),
        None => message,
    }
}

/// Names the flag that helps if `shard` has credentials or a CA of its own.
pub(crate) fn with_shard_flag(message: String, shard: &str) -> String {
    if message.contains("answered 401") || message.contains("certificate-authority") {
        return format!(
            "{message} (--all-shards takes a shard's own with --shard-kubeconfig {shard}=FILE)"
        );
    }
    message
}
