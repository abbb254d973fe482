//! Whether a binding has taken up the schema that its export names now.

use super::api::{ApiReader, Bound, WorkspaceApi};
use crate::{Error, ErrorKind, Result, Source};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

const EXPORTS: &str = "apiexports.v1alpha1.apis.kcp.io";

/// By each export's cluster and name.
#[derive(Default)]
pub(super) struct Exports(BTreeMap<(String, String), Export>);

#[derive(Default)]
struct Export {
    /// `None` if the export cannot be read, as from another shard, or has given up the resource.
    schema: Option<String>,
    /// Without the schema, the versions that its virtual workspace offers.
    offered: Vec<String>,
    /// The schemas of the bindings that call themselves up to date.
    bound: BTreeSet<String>,
}

impl Exports {
    pub(super) async fn read(reader: &ApiReader, apis: &[WorkspaceApi]) -> Self {
        let mut exports = BTreeMap::<_, Export>::new();
        for (api, bound) in apis
            .iter()
            .filter_map(|api| Some((api, api.bound.as_ref()?)))
        {
            let is_new = !exports.contains_key(&key(bound));
            let export = exports.entry(key(bound)).or_default();
            if is_new {
                export.schema = exported_schema(reader, bound).await;
            }
            if is_new && export.schema.is_none() {
                export.offered = offered(reader, api, bound).await.unwrap_or_default();
            }
            if bound.is_up_to_date {
                export.bound.insert(bound.schema.name.clone());
            }
        }
        Self(exports)
    }

    pub(super) fn expect_up_to_date(&self, api: &WorkspaceApi) -> Result<()> {
        let Some(bound) = &api.bound else {
            return Ok(());
        };
        let Some(export) = self.0.get(&key(bound)) else {
            return Ok(());
        };
        let own = &bound.schema.name;
        let is_missing = |it: &&String| api.definition().is_ok_and(|own| !own.serves(it));
        let lag = match &export.schema {
            Some(exported) if exported == own => return Ok(()),
            Some(exported) => {
                format!("still has the schema {own:?}, and the export has {exported:?}")
            }
            None if !bound.is_up_to_date => {
                format!("has the schema {own:?}, and is not up to date")
            }
            None if export.bound.len() > 1 => {
                format!("has the schema {own:?}, and others of that export have another")
            }
            None => match export.offered.iter().find(is_missing) {
                Some(version) => {
                    format!("still has the schema {own:?}, and the export offers {version}")
                }
                None => return Ok(()),
            },
        };
        let name = api.object.name();
        let why =
            format!("its APIBinding {name:?} {lag}; if that lasts, see the binding's conditions");
        Err(Error::new(ErrorKind::Conflict, why))
    }
}

fn key(bound: &Bound) -> (String, String) {
    (bound.export_cluster.clone(), bound.export.clone())
}

/// Each shard's virtual workspace follows the export at once, wherever that lies.
async fn offered(reader: &ApiReader, api: &WorkspaceApi, bound: &Bound) -> Result<Vec<String>> {
    let (mut consumer, endpoint) = (api.workspace.clone(), api.workspace.endpoint());
    if !endpoint.is_virtual_workspace() {
        let (shard, cluster, name) = (endpoint.url(), &bound.export_cluster, &bound.export);
        let url = format!("{shard}/services/apiexport/{cluster}/{name}");
        let client = reader.client.with_source(Source::virtual_workspace(&url))?;
        consumer = client.workspace(api.cluster().as_str())?;
    }
    // This refreshes the discovery map, from which the versions come.
    consumer.apis(reader.resource.group()).await?;
    consumer.versions(&reader.resource.group_resource()).await
}

async fn exported_schema(reader: &ApiReader, bound: &Bound) -> Option<String> {
    let read = async {
        let export = reader.provider(bound)?.get(EXPORTS, None, &bound.export);
        let absent = || Error::new(ErrorKind::NotFound, "it is on another shard, or deleted");
        export.await?.found().ok_or_else(absent)
    };
    let export = read.await.inspect_err(|error| {
        reader.warning.call_once(|| {
            tracing::warn!(
                %error,
                export = ?bound.export,
                "cannot read the export, so a storage switch that no binding has taken up yet may go unnoticed",
            );
        });
    });
    // A schema's name ends in that of the CRD that it stands for.
    let (export, suffix) = (export.ok()?, format!(".{}", reader.resource.crd_name()));
    let schemas = export["spec"]["latestResourceSchemas"].as_array()?;
    let mut names = schemas.iter().filter_map(Value::as_str);
    names
        .find(|name| name.ends_with(&suffix))
        .map(str::to_owned)
}
