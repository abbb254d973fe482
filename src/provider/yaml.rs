use crate::{Error, Result};
use serde::Serialize;

/// One object of a YAML stream.
pub(super) fn document(object: &impl Serialize) -> Result<String> {
    let yaml = serde_saphyr::to_string(object).map_err(Error::callback)?;
    Ok(format!("---\n{yaml}"))
}
