//! Narrows what was listed, by what no server can select on.

use super::{
    args::{Action, Args},
    confirm::count,
    edit::Edit,
    output::Output,
};
use crate::connection::paths::Paths;
use kcp_kube::Object;
use std::collections::HashSet;

/// Keeps the objects in the chosen workspaces. Returns whether none can have been missed.
pub(crate) async fn in_workspaces(
    objects: &mut Vec<Object>,
    paths: &Paths,
    args: &Args,
    output: &Output,
) -> bool {
    let (workspaces, failure) = (&args.flags.workspaces, paths.settled().await);
    let (mut unknown, mut knows_any) = (0, false);
    objects.retain(|object| {
        let path = paths.get(object.cluster());
        let is_chosen = workspaces.contain(object.cluster(), path.as_deref());
        unknown += usize::from(path.is_none() && !is_chosen);
        knows_any |= path.is_some() && !object.cluster().is_system();
        is_chosen
    });
    if unknown == 0 {
        if objects.is_empty() && paths.chosen(workspaces).is_empty() {
            output.note("no workspace matches --workspace");
        }
        return true;
    }
    let why = failure.as_ref().map(|it| format!(": {it}"));
    output.note(format_args!(
        "--workspace left out {} whose workspace's path is not known{}",
        count(unknown, "object"),
        why.unwrap_or_default()
    ));
    // Otherwise their workspaces are gone.
    failure.is_none() && knows_any
}

/// Keeps the objects that the verb is about.
pub(crate) fn for_action(objects: &mut Vec<Object>, args: &Args, output: &Output) {
    if args.only_deleting && !matches!(args.action, Action::Write(_)) {
        objects.retain(Object::is_deleting);
    }
    let Action::Write(edit) = &args.action else {
        return;
    };
    // An Event is served both as `events` and as `events.events.k8s.io`.
    let mut seen = HashSet::new();
    objects.retain(|object| {
        let uid = object.uid().to_owned();
        uid.is_empty() || seen.insert((object.cluster().clone(), uid))
    });
    let Edit::RemoveFinalizer(name) = edit else {
        return;
    };
    objects.retain(|object| object.has_finalizer(name));
    let holders = objects.len();
    objects.retain(|object| object.is_deleting() || !args.only_deleting);
    if objects.len() < holders {
        output.note(format_args!(
            "left it on {} not being deleted; --include-live removes it there too",
            count(holders - objects.len(), "object")
        ));
    }
}
