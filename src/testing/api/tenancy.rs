//! The admission of Workspaces, and of what initializers and terminators write.

use serde_json::{Value, json};

use super::collection::Collection;
use crate::testing::error::{Cause, Error, Result};
use crate::testing::json::Json;
use crate::testing::names::is_dns_label;
use crate::testing::state::builtin::LOGICAL_CLUSTERS;
use crate::testing::state::tenancy::{CREATOR_ANNOTATION, Hook};
use crate::testing::state::workspace_types::WorkspaceType;
use crate::testing::state::world::World;

pub(crate) fn check_workspace_name(name: &str) -> Result<()> {
    if is_dns_label(name) {
        return Ok(());
    }
    let cause = Cause::invalid("metadata.name", "must be a lowercase RFC 1123 label");
    Err(Error::invalid(
        "tenancy.kcp.io",
        "Workspace",
        name,
        &[cause],
    ))
}

/// Records who creates the workspace, and settles its type.
pub(super) fn admit_workspace(
    world: &World,
    workspaces: &Collection,
    workspace: &mut Value,
) -> Result<()> {
    check_workspace_name(workspace.meta("name"))?;
    if !(world.serving_request && world.by_shard_admin) {
        let user = json!({"username": "kcp-admin"}).to_string();
        workspace.set(&["metadata", "annotations", CREATOR_ANNOTATION], user);
    }
    let mut reference = workspace["spec"]["type"].clone();
    if reference["name"].text().is_empty() {
        let clusters =
            Collection::builtin(workspaces.shard, workspaces.cluster(), LOGICAL_CLUSTERS);
        reference = world.default_child_type(&clusters.get(world, "cluster")?.value);
    }
    let parent = &world.location(workspaces.cluster())?.path;
    let reference = resolve(world, parent, &reference)
        .map_err(|why| workspaces.forbidden(workspace.meta("name"), &why))?;
    workspace.set(&["spec", "type"], reference);
    Ok(())
}

/// A type without a path is looked for in the parent, and then further up.
fn resolve(world: &World, parent: &str, reference: &Value) -> Result<Value, String> {
    let (path, name) = (reference["path"].text(), reference["name"].text());
    if !path.is_empty() {
        let found = world.workspace_type(path, name).map(|_| reference.clone());
        let missing = format!("workspacetypes.tenancy.kcp.io \"{path}:{name}\" not found");
        return found.ok_or_else(|| format!("Internal error occurred: {missing}"));
    }
    let mut upwards = std::iter::successors(Some(parent), |path| Some(path.rsplit_once(':')?.0));
    let found = upwards.find_map(|path| world.workspace_type(path, name));
    let found = found.map(|kind| WorkspaceType::reference(&kind.id));
    found.ok_or_else(|| format!("workspace type {name:?} cannot be resolved"))
}

/// Through its URL, an initializer or a terminator may take only itself off the list.
pub(super) fn check_release(hook: Hook, name: &str, old: &Value, new: &Value) -> Result<()> {
    let [old, new] = [old, new].map(|cluster| cluster["status"][hook.list()].items());
    if old == new || old.iter().filter(|other| *other != name).eq(new) {
        return Ok(());
    }
    let (left, noun) = (Value::from(new), hook.noun());
    let why = format!("{left}: only removing the {name:?} {noun} is supported");
    let cause = Cause::invalid(&format!("status.{}", hook.list()), &why);
    let group = match hook {
        Hook::Initializer => "tenancy.kcp.io",
        Hook::Terminator => "core.kcp.io",
    };
    Err(Error::invalid(group, "LogicalCluster", "cluster", &[cause]))
}
