//! From a CustomResourceDefinition to an APIResourceSchema.

use crate::{Error, ErrorKind, Resource, Result, apis::APIResourceSchema};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::json;
use sha2::{Digest, Sha256};

/// A schema cannot be changed, so its name is made from what it says.
pub(super) fn from_crd(crd: &CustomResourceDefinition) -> Result<APIResourceSchema> {
    let resource = Resource::new(&crd.spec.group, &crd.spec.names.plural)?;
    let invalid = |why: &str| {
        Error::new(
            ErrorKind::InvalidInput,
            format!("the CRD of {resource} {why}"),
        )
    };
    let mut spec = crd.spec.clone();
    // An API server fills these in for a CRD, and kcp refuses a schema without them.
    let names = &mut spec.names;
    names
        .list_kind
        .get_or_insert_with(|| format!("{}List", names.kind));
    names
        .singular
        .get_or_insert_with(|| names.kind.to_lowercase());
    if spec.versions.len() > 1 {
        let conversion = spec.conversion.get_or_insert_default();
        if conversion.strategy.is_empty() {
            conversion.strategy = "None".to_owned();
        }
    }
    let webhook = spec.conversion.as_ref().and_then(|it| it.webhook.as_ref());
    if webhook.is_some_and(|it| it.client_config.as_ref().is_none_or(|it| it.url.is_none())) {
        return Err(invalid(
            "has a conversion webhook without a url; kcp has no Services",
        ));
    }
    if spec.preserve_unknown_fields.take() == Some(true) {
        return Err(invalid(
            "has spec.preserveUnknownFields, which kcp lacks; use x-kubernetes-preserve-unknown-fields",
        ));
    }
    let mut json = json!(spec);
    for version in json["versions"].as_array_mut().into_iter().flatten() {
        version["schema"] = version["schema"]["openAPIV3Schema"].take();
    }
    let spec =
        serde_json::from_value(json).map_err(|_| invalid("cannot be written as a schema"))?;
    let mut schema = APIResourceSchema::default();
    schema.spec = spec;
    // Says what is wrong with its versions.
    crate::versions::Definition::new(&schema).map_err(|error| error.context(&resource))?;

    let mut content = json!(schema.spec);
    content.sort_all_objects();
    let hash = Sha256::digest(content.to_string());
    let hash = String::from_iter(hash[..6].iter().map(|byte| format!("{byte:02x}")));
    schema.metadata.name = Some(format!("v{hash}.{}", resource.crd_name()));
    Ok(schema)
}
