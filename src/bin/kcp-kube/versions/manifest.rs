//! The file of `--check`.

use anyhow::{Result, anyhow, bail};
use kcp_kube::{Resource, versions::Definition};
use serde_json::Value;
use std::path::Path;

/// The definition of `resource`, among whatever other documents or list items the file has.
pub(super) fn read(path: &Path, resource: &Resource) -> Result<Definition> {
    find(path, resource).map_err(|error| anyhow!("{}: {error}", path.display()))
}

fn find(path: &Path, resource: &Resource) -> Result<Definition> {
    let bytes = std::fs::read(path)?;
    let mut manifests = Vec::new();
    for document in serde_saphyr::read::<_, Value>(&mut bytes.as_slice()) {
        let document = document?;
        match document["items"].as_array() {
            Some(items) => manifests.extend(items.iter().cloned()),
            None => manifests.push(document),
        }
    }
    let defines = |it: &&Value| {
        it["spec"]["group"] == resource.group()
            && it["spec"]["names"]["plural"] == resource.plural()
    };
    let resource = resource.group_resource();
    match (
        &Vec::from_iter(manifests.iter().filter(defines))[..],
        &manifests[..],
    ) {
        // The library says best what is wrong with a single document.
        (&[manifest], _) | ([], [manifest]) => Ok(Definition::new(manifest)?),
        ([], _) => bail!("it has no CustomResourceDefinition or APIResourceSchema of {resource}"),
        (several, _) => bail!(
            "it defines {resource} {} times; keep only the proposed definition",
            several.len()
        ),
    }
}
