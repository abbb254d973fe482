//! The kubeconfig format, as client-go reads it: any field may be missing, null or empty.
//!
//! kube's types refuse a whole file for such a field, also in an entry that is not used.

use crate::model::{Error, Result};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;
use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

/// A field in which null means the same as nothing.
#[derive(Default)]
pub(super) struct Field<T>(pub(super) T);

impl<'de, T: Default + Deserialize<'de>> Deserialize<'de> for Field<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Option::deserialize(deserializer)?.unwrap_or_default()))
    }
}

pub(super) type Text = Field<String>;

impl Text {
    pub(super) fn given(&self) -> Option<String> {
        Some(self.0.clone()).filter(|text| !text.is_empty())
    }

    /// As a path from `folder`.
    pub(super) fn path(&self, folder: &Path) -> Option<String> {
        Some(folder.join(self.given()?).to_string_lossy().into_owned())
    }

    /// As base64, in which Go passes over line breaks.
    pub(super) fn base64(&self) -> Option<String> {
        Some(self.given()?.split_whitespace().collect())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct File {
    /// What its relative paths start from.
    #[serde(skip)]
    pub(super) folder: PathBuf,
    pub(super) current_context: Text,
    pub(super) clusters: Field<Vec<Option<Entry>>>,
    pub(super) contexts: Field<Vec<Option<Entry>>>,
    pub(super) users: Field<Vec<Option<Entry>>>,
}

/// An element of any of the lists of named things.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Entry {
    pub(super) name: Text,
    pub(super) cluster: Field<Cluster>,
    pub(super) context: Field<Context>,
    pub(super) user: Field<User>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Context {
    pub(super) cluster: Text,
    pub(super) user: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Cluster {
    pub(super) server: Text,
    pub(super) tls_server_name: Text,
    pub(super) insecure_skip_tls_verify: Field<bool>,
    pub(super) certificate_authority: Text,
    pub(super) certificate_authority_data: Text,
    pub(super) proxy_url: Text,
    pub(super) disable_compression: Field<bool>,
    pub(super) extensions: Field<Vec<Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct User {
    pub(super) client_certificate: Text,
    pub(super) client_certificate_data: Text,
    pub(super) client_key: Text,
    pub(super) client_key_data: Text,
    pub(super) token: Text,
    #[serde(rename = "tokenFile")]
    pub(super) token_file: Text,
    pub(super) r#as: Text,
    pub(super) as_uid: Text,
    pub(super) as_groups: Option<Vec<String>>,
    pub(super) as_user_extra: Option<HashMap<String, Vec<String>>>,
    pub(super) username: Text,
    pub(super) password: Text,
    pub(super) auth_provider: Option<AuthProvider>,
    pub(super) exec: Option<Exec>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct AuthProvider {
    pub(super) name: Text,
    pub(super) config: Field<HashMap<String, Text>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Exec {
    pub(super) api_version: Text,
    pub(super) command: Text,
    pub(super) args: Option<Vec<String>>,
    pub(super) env: Field<Vec<Variable>>,
    pub(super) install_hint: Text,
    pub(super) interactive_mode: Text,
    pub(super) provide_cluster_info: Field<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Variable {
    pub(super) name: Text,
    pub(super) value: Text,
}

/// The documents in the file at `path`. Blocks.
pub(super) fn read(path: &Path) -> Result<Vec<File>> {
    let unreadable = |why| Error::config(format!("cannot read it: {why}"));
    let bytes = std::fs::read(path).map_err(unreadable)?;
    // The files that it names are read later, when the working directory may be another.
    let mut folder = std::path::absolute(path).map_err(unreadable)?;
    folder.pop();
    let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins };
    let mut text = bytes.as_slice();
    let mut documents = serde_saphyr::read_with_options(&mut text, options).map(|document| {
        Ok::<_, Error>(File {
            folder: folder.clone(),
            ..document.map_err(malformed)?
        })
    });
    // kubectl reads only the first document, so a fault in a later one is none.
    let first = documents.next().transpose()?;
    Ok(first
        .into_iter()
        .chain(documents.map_while(Result::ok))
        .collect())
}

/// The parser's own message shows the lines around the fault, which may hold a token.
fn malformed(error: serde_saphyr::Error) -> Error {
    let place = error
        .location()
        .map(|at| format!(" at line {}, column {}", at.line(), at.column()));
    let message = format!(
        "not valid text in YAML or JSON, or not a kubeconfig{}",
        place.unwrap_or_default()
    );
    Error::config(message)
}
