//! Lets flags stand before the subcommand, as they may with kubectl.

use clap::{Arg, Command};
use std::ffi::OsString;

/// Moves the names of subcommands to the front, so that clap finds every flag where it is defined.
pub(crate) fn subcommands_first(
    mut command: &Command,
    arguments: impl IntoIterator<Item = OsString>,
) -> Vec<OsString> {
    let mut arguments = arguments.into_iter();
    let (mut names, mut flags) = (Vec::from_iter(arguments.next()), Vec::new());
    while command.has_subcommands()
        && let Some(word) = arguments.next()
    {
        let text = word.to_string_lossy().into_owned();
        if let Some(subcommand) = command.find_subcommand(&word) {
            command = subcommand;
            names.push(word);
        } else if text.starts_with('-') && text != "--" {
            flags.push(word);
            if awaits_value(command, &text) {
                flags.extend(arguments.next());
            }
        } else {
            // So that the error is about this word, and not about a flag before it.
            names.push(word);
            break;
        }
    }
    names.into_iter().chain(flags).chain(arguments).collect()
}

/// Whether the word after `flag` is its value, in `command` or any subcommand.
fn awaits_value(command: &Command, flag: &str) -> bool {
    let is_it = |arg: &Arg| match flag.strip_prefix("--") {
        Some(long) => {
            arg.get_long() == Some(long)
                || arg.get_all_aliases().is_some_and(|it| it.contains(&long))
        }
        None => arg.get_short().is_some_and(|it| flag == format!("-{it}")),
    };
    (command.get_arguments()).any(|arg| is_it(arg) && arg.get_action().takes_values())
        || command.get_subcommands().any(|it| awaits_value(it, flag))
}
