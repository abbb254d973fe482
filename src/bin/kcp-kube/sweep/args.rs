//! The command line. Whatever is wrong with it ends the program with status 2.

use super::{confirm::Consent, edit::Edit};
use crate::connection::{Connection, is_dns_word, paths::Workspaces};
use clap::{Subcommand, ValueEnum};
use kcp_kube::{Resource, Selector};

const RESOURCE: &str =
    "Such as configmaps, widgets.example.io or widgets.v1.example.io; '*' for all resources";

#[derive(Subcommand)]
pub(crate) enum Verb {
    /// Prints the objects
    List {
        #[arg(help = RESOURCE, value_parser = resources, required_unless_present = "deleting")]
        resource: Option<Resources>,
        /// Only objects that are being deleted, with since when and their finalizers; RESOURCE may
        /// then be left out
        #[arg(long)]
        deleting: bool,
        /// Go on to print each change, until interrupted
        #[arg(long, short)]
        watch: bool,
        #[command(flatten)]
        flags: Flags,
    },
    /// Sets or removes a label
    Label {
        #[arg(help = RESOURCE, value_parser = resources)]
        resource: Resources,
        /// KEY=VALUE sets the label, KEY- removes it
        #[arg(value_name = "KEY=VALUE|KEY-", value_parser = Edit::label)]
        edit: Edit,
        #[command(flatten)]
        flags: Flags,
    },
    /// Sets one field with a full UPDATE, and creates its missing parents
    Set {
        /// Such as configmaps, widgets.example.io or widgets.v1.example.io
        #[arg(value_parser = resources)]
        resource: Resources,
        /// Such as /spec/size=3 or '/spec/color="red"'
        #[arg(value_name = "/POINTER=JSON", value_parser = Edit::set)]
        edit: Edit,
        #[command(flatten)]
        flags: Flags,
    },
    /// Deletes the objects; needs -l or --all
    Delete {
        #[arg(help = RESOURCE, value_parser = resources)]
        resource: Resources,
        #[command(flatten)]
        flags: Flags,
    },
    /// Removes a finalizer that objects are stuck on
    #[command(subcommand)]
    Finalizer(FinalizerVerb),
}

#[derive(Subcommand)]
pub(crate) enum FinalizerVerb {
    /// Takes one finalizer off the objects that are being deleted, so its clean-up is never done
    Remove {
        /// The finalizer, such as example.io/cleanup
        #[arg(value_parser = Edit::remove_finalizer)]
        name: Edit,
        #[arg(help = RESOURCE, value_parser = resources)]
        resource: Resources,
        /// Also take it off objects that are not being deleted
        #[arg(long)]
        include_live: bool,
        #[command(flatten)]
        flags: Flags,
    },
}

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Only objects with these labels
    #[arg(short = 'l', long)]
    pub(crate) selector: Option<Selector>,
    /// Only objects in a namespace of this name
    #[arg(short, long, value_parser = namespace)]
    pub(crate) namespace: Option<String>,
    #[command(flatten)]
    pub(crate) workspaces: Workspaces,
    /// Let delete go without a selector
    #[arg(long)]
    all: bool,
    /// Also write in kcp's own system:* clusters, which writes otherwise leave alone
    #[arg(long)]
    pub(crate) include_system: bool,
    /// Have the server check each write, and store nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    #[command(flatten)]
    pub(crate) consent: Consent,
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
    pub(crate) resource: Resources,
    /// Whether objects that are not being deleted are left out.
    pub(crate) only_deleting: bool,
    pub(crate) flags: Flags,
}

impl Args {
    pub(crate) fn new(verb: Verb) -> Result<Self, &'static str> {
        let (action, resource, only_deleting, flags) = match verb {
            Verb::List {
                resource,
                deleting,
                watch,
                flags,
            } => {
                let action = if watch { Action::Watch } else { Action::List };
                (action, resource.unwrap_or(Resources::All), deleting, flags)
            }
            Verb::Label {
                resource,
                edit,
                flags,
            }
            | Verb::Set {
                resource,
                edit,
                flags,
            } => (Action::Write(edit), resource, false, flags),
            Verb::Delete { resource, flags } => {
                (Action::Write(Edit::Delete), resource, false, flags)
            }
            Verb::Finalizer(FinalizerVerb::Remove {
                name,
                resource,
                include_live,
                flags,
            }) => (Action::Write(name), resource, !include_live, flags),
        };
        if let Action::Write(edit) = &action
            && let Some(why) = too_wide(edit, &resource, &flags)
        {
            return Err(why);
        }
        Ok(Self {
            action,
            resource,
            only_deleting,
            flags,
        })
    }
}

/// Why a write would reach further than its author is likely to mean.
fn too_wide(edit: &Edit, resource: &Resources, flags: &Flags) -> Option<&'static str> {
    match (edit, resource, &flags.selector) {
        (Edit::Set(..), Resources::All, _) => Some("set takes one resource, not '*'"),
        // Typically a shell variable that was not set.
        (_, _, Some(selector)) if selector.is_empty() => {
            Some("the selector is empty, and would match every object")
        }
        // The finalizer is what selects.
        (Edit::RemoveFinalizer(_), ..) => None,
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
