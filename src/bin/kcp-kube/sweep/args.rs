//! The command line. Whatever is wrong with it ends the program with status 2.

use super::edit::Edit;
use crate::connection::{Connection, is_dns_word};
use clap::{Subcommand, ValueEnum};
use kcp_kube::{Resource, Selector};

#[derive(Subcommand)]
pub(crate) enum Verb {
    /// Prints the objects
    List {
        #[command(flatten)]
        flags: Flags,
        /// Go on to print each change, until interrupted
        #[arg(long, short)]
        watch: bool,
    },
    /// Sets or removes a label
    Label {
        #[command(flatten)]
        flags: Flags,
        /// KEY=VALUE sets the label, KEY- removes it
        #[arg(value_name = "KEY=VALUE|KEY-", value_parser = Edit::label)]
        edit: Edit,
    },
    /// Sets one field with a full UPDATE, and creates its missing parents
    Set {
        #[command(flatten)]
        flags: Flags,
        /// Such as /spec/size=3 or '/spec/color="red"'
        #[arg(value_name = "/POINTER=JSON", value_parser = Edit::set)]
        edit: Edit,
    },
    /// Deletes the objects; needs -l or --all
    Delete {
        #[command(flatten)]
        flags: Flags,
    },
}

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Such as configmaps, widgets.example.io or widgets.v1.example.io; '*' for all resources
    #[arg(value_parser = resources)]
    pub(crate) resource: Resources,
    /// Only objects with these labels
    #[arg(short = 'l', long)]
    pub(crate) selector: Option<Selector>,
    /// Only objects in a namespace of this name
    #[arg(short, long, value_parser = namespace)]
    pub(crate) namespace: Option<String>,
    /// Let delete go without a selector
    #[arg(long)]
    all: bool,
    /// Also write in kcp's own system:* clusters, which writes otherwise leave alone
    #[arg(long)]
    pub(crate) include_system: bool,
    /// Have the server check each write, and store nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// The format; json is one object per line
    #[arg(short, long, default_value = "table")]
    pub(crate) output: Format,
    #[command(flatten)]
    pub(crate) connection: Connection,
}

#[derive(Clone)]
pub(crate) enum Resources {
    All,
    One(Resource),
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Format {
    Table,
    Json,
}

pub(crate) enum Action {
    List,
    Watch,
    Write(Edit),
}

pub(crate) struct Args {
    pub(crate) action: Action,
    pub(crate) flags: Flags,
}

impl Args {
    pub(crate) fn new(verb: Verb) -> Result<Self, &'static str> {
        let (action, flags) = match verb {
            Verb::List { flags, watch } if watch => (Action::Watch, flags),
            Verb::List { flags, .. } => (Action::List, flags),
            Verb::Label { flags, edit } | Verb::Set { flags, edit } => (Action::Write(edit), flags),
            Verb::Delete { flags } => (Action::Write(Edit::Delete), flags),
        };
        if let Action::Write(edit) = &action
            && let Some(why) = too_wide(edit, &flags)
        {
            return Err(why);
        }
        Ok(Self { action, flags })
    }
}

/// Why a write would reach further than its author is likely to mean.
fn too_wide(edit: &Edit, flags: &Flags) -> Option<&'static str> {
    match (edit, &flags.resource, &flags.selector) {
        (Edit::Set(..), Resources::All, _) => Some("set takes one resource, not '*'"),
        // Typically a shell variable that was not set.
        (_, _, Some(selector)) if selector.is_empty() => {
            Some("the selector is empty, and would match every object")
        }
        (_, Resources::All, None) => Some("a write to '*' needs -l SELECTOR"),
        (Edit::Delete, _, None) if !flags.all => Some("delete needs -l SELECTOR or --all"),
        _ => None,
    }
}

fn resources(text: &str) -> kcp_kube::Result<Resources> {
    match text {
        "*" => Ok(Resources::All),
        _ => text.parse().map(Resources::One),
    }
}

fn namespace(text: &str) -> Result<String, &'static str> {
    let is_valid = text.len() <= 63 && is_dns_word(text);
    let why = "expected up to 63 lower-case letters, digits and inner dashes";
    is_valid.then(|| text.to_owned()).ok_or(why)
}
