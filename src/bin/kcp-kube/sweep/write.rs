//! Writes to the listed objects, and to none that has left the selection since.

use super::{
    args::Flags,
    confirm,
    edit::Edit,
    output::Output,
    pointer::Pointer,
    row::{News, Row},
};
use futures_util::StreamExt;
use kcp_kube::{
    Bulk, Client, EditMetadata, ErrorKind, Lookup, Object, Outcome, Result, Route, Selector,
};
use serde_json::Value;
use std::collections::HashSet;

/// How often an edit of the metadata is tried on an object that keeps changing.
const ATTEMPTS: usize = 50;

/// Deleting one of these takes other objects or their API with it, so they come last.
const CONTAINERS: [(&str, &str); 4] = [
    ("", "namespaces"),
    ("apiextensions.k8s.io", "customresourcedefinitions"),
    ("apis.kcp.io", "apibindings"),
    ("tenancy.kcp.io", "workspaces"),
];

/// Prints one row for each object, and returns whether no write failed.
pub(crate) async fn all<'a>(
    client: &Client,
    objects: &'a [Object],
    row_of: impl Fn(&'a Object) -> Row<'a>,
    edit: &Edit,
    flags: &Flags,
    output: &mut Output,
) -> anyhow::Result<bool> {
    let mut objects = Vec::from_iter(objects);
    // Whoever points --single at such a cluster has asked for it.
    if !flags.include_system && !flags.connection.single {
        let listed = objects.len();
        objects.retain(|object| !object.cluster().is_system());
        if objects.len() < listed {
            output.note(format_args!(
                "left {} objects in kcp's system:* clusters alone; --include-system writes to them too",
                listed - objects.len()
            ));
        }
    }
    if !objects.is_empty() && !flags.dry_run && flags.consent.is_needed(&flags.connection) {
        let workspaces: HashSet<_> = objects.iter().map(|object| object.cluster()).collect();
        confirm::ask(&edit.describe(), objects.len(), workspaces.len()).await?;
    }
    output.begin_progress("writing", Some(objects.len()));
    let (containers, contents): (Vec<&Object>, Vec<_>) = objects.iter().partition(|object| {
        CONTAINERS.contains(&(object.resource().group(), object.resource().plural()))
    });
    let writer = Writer {
        client,
        selector: flags.selector.as_ref(),
        dry_run: flags.dry_run,
    };
    let mut failures = 0;
    for batch in [contents, containers] {
        let mut rows = Bulk::new(batch).run(|object| writer.write(object, row_of(object), edit));
        while let Some((_, row)) = rows.next().await {
            failures += usize::from(row.error.is_some());
            output.row(&row)?;
        }
    }
    output.end_progress();
    if failures > 0 {
        output.note(format_args!(
            "{failures} of {} writes failed",
            objects.len()
        ));
    }
    if flags.dry_run {
        output.note("this was a dry run: nothing was stored");
    }
    Ok(failures == 0)
}

struct Writer<'a> {
    client: &'a Client,
    selector: Option<&'a Selector>,
    dry_run: bool,
}

impl Writer<'_> {
    /// Puts the result into the object's `row`.
    async fn write<'a>(&self, object: &Object, mut row: Row<'a>, edit: &Edit) -> Row<'a> {
        let written = match edit {
            Edit::Label(key, value) => {
                let change = |edit: EditMetadata| match value {
                    Some(value) => edit.label(key, value),
                    None => edit.remove_label(key),
                };
                let is_done = |live: &Object| live.label(key) == value.as_deref();
                self.edit_metadata(object, change, is_done).await
            }
            Edit::RemoveFinalizer(name) => {
                let change = |edit: EditMetadata| edit.remove_finalizer(name);
                let is_done = |live: &Object| !live.has_finalizer(name);
                self.edit_metadata(object, change, is_done).await
            }
            Edit::Set(pointer, value) => self.set(object, pointer, value).await,
            Edit::Delete => self.delete(object).await,
        };
        let (result, route) = match written {
            Ok((outcome, route)) => (outcome.as_str(), Some(route)),
            Err(error) => {
                row.error = Some(error.to_string());
                ("failed", self.client.route(object).await.ok())
            }
        };
        row.news = News::Result(result);
        if let Some(route) = route {
            row.api_version = route.api_version();
        }
        row
    }

    /// A delete cannot be undone, so any change at all since the list spares a selected object.
    async fn delete(&self, object: &Object) -> Result<(Outcome, Route)> {
        let mut delete = self.client.delete(object);
        if self.selector.is_some() {
            delete = delete.if_unchanged();
        }
        if self.dry_run {
            delete = delete.dry_run();
        }
        let written = delete.await?;
        Ok((written.outcome(), written.route().clone()))
    }

    /// A selected object that has changed is read again, and edited if it still matches.
    async fn edit_metadata(
        &self,
        object: &Object,
        change: impl Fn(EditMetadata) -> EditMetadata,
        is_done: impl Fn(&Object) -> bool,
    ) -> Result<(Outcome, Route)> {
        let (mut object, mut attempts) = (object.clone(), 1);
        loop {
            let mut edit = change(self.client.edit_metadata(&object));
            if self.selector.is_some() {
                edit = edit.if_unchanged();
            }
            if self.dry_run {
                edit = edit.dry_run();
            }
            let may_go_on = attempts < ATTEMPTS;
            let (was_lost, route) = match edit.await {
                Ok(written) if written.outcome() == Outcome::Changed && may_go_on => {
                    (false, written.route().clone())
                }
                Ok(written) => return Ok((written.outcome(), written.route().clone())),
                Err(error) if is_worth_checking(&error) && may_go_on => {
                    (true, self.client.route(&object).await?)
                }
                Err(error) => return Err(error),
            };
            let outcome = match self.client.get(&object).metadata().await? {
                Lookup::Found(live) if was_lost && is_done(&live) => Outcome::Updated,
                Lookup::Found(live) if self.selector.is_none_or(|s| live.matches(s)) => {
                    (object, attempts) = (live, attempts + 1);
                    continue;
                }
                Lookup::Found(_) => Outcome::Changed,
                Lookup::Replaced => Outcome::Replaced,
                Lookup::NotVisible => Outcome::NotVisible,
                _ => Outcome::Gone,
            };
            return Ok((outcome, route));
        }
    }

    async fn set(
        &self,
        object: &Object,
        pointer: &Pointer,
        value: &Value,
    ) -> Result<(Outcome, Route)> {
        // Where status is a subresource, a PUT of the object itself ignores it.
        let mut as_status = pointer.is_in_status();
        let mut was_lost = false;
        loop {
            // The edit sees the very state that the PUT is conditional on.
            let (mut matches, mut has_value) = (true, false);
            let mut update = self.client.update(object, |json, _| {
                let labels = &json["metadata"]["labels"];
                matches = (self.selector).is_none_or(|s| s.matches(|key| labels[key].as_str()));
                has_value = pointer.get(json) == Some(value);
                if matches {
                    pointer.set(json, value.clone())?;
                }
                Ok(())
            });
            if as_status {
                update = update.status();
            }
            if self.dry_run {
                update = update.dry_run();
            }
            match update.await {
                Err(error) if as_status && error.kind() == ErrorKind::NotServed => {
                    as_status = false
                }
                Err(error) if !was_lost && is_worth_checking(&error) => was_lost = true,
                Err(error) => return Err(error),
                Ok(written) => {
                    let outcome = match written.outcome() {
                        Outcome::Unchanged if was_lost && has_value => Outcome::Updated,
                        Outcome::Unchanged if !matches => Outcome::Changed,
                        outcome => outcome,
                    };
                    return Ok((outcome, written.route().clone()));
                }
            }
        }
    }
}

/// Whether a write may have been made, and the server is there to be asked.
fn is_worth_checking(error: &kcp_kube::Error) -> bool {
    error.kind() == ErrorKind::Uncertain && matches!(error.status_code(), Some(404 | 409))
}
