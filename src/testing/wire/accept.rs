//! The two independent decisions that kcp makes from the `Accept` header.

use crate::testing::error::{Error, Result};

const OBJECT: &str = "PartialObjectMetadata";
const LIST: &str = "PartialObjectMetadataList";

fn parameter<'a>(clause: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = clause
        .split(';')
        .skip(1)
        .filter_map(|pair| pair.split_once('='));
    pairs
        .find(|(key, _)| key.trim() == name)
        .map(|(_, value)| value.trim())
}

/// Routing: any clause that asks for metadata counts, whether or not it wins.
pub(super) fn routes_as_partial(accept: &str) -> bool {
    accept
        .split(',')
        .any(|clause| matches!(parameter(clause, "as"), Some(OBJECT | LIST)))
}

/// What the winning clause asks for.
#[derive(Clone, Copy)]
pub(super) enum Encoding {
    Full,
    Partial {
        api_version: &'static str,
        list: bool,
    },
}

impl Encoding {
    /// Only JSON is spoken, and no tables: clauses for anything else are passed over.
    pub(super) fn negotiate(accept: &str) -> Result<Self> {
        let quality = |clause: &str| {
            parameter(clause, "q")
                .and_then(|q| q.parse().ok())
                .unwrap_or(1.0_f32)
        };
        let mut clauses: Vec<_> = accept.split(',').collect();
        clauses.sort_by(|a, b| quality(b).total_cmp(&quality(a)));
        let offered = |clause: &str| {
            let media_type = clause.split(';').next()?.trim();
            let api_version = match (parameter(clause, "g"), parameter(clause, "v")) {
                (Some("meta.k8s.io"), Some("v1")) => Some("meta.k8s.io/v1"),
                (Some("meta.k8s.io"), Some("v1beta1")) => Some("meta.k8s.io/v1beta1"),
                _ => None,
            };
            match parameter(clause, "as") {
                _ if !matches!(
                    media_type,
                    "" | "application/json" | "application/*" | "*/*"
                ) =>
                {
                    None
                }
                None => Some(Self::Full),
                Some(kind @ (OBJECT | LIST)) => Some(Self::Partial {
                    api_version: api_version?,
                    list: kind == LIST,
                }),
                Some(_) => None,
            }
        };
        let refusal = || {
            Error::new(
                406,
                "only the following media types are accepted: application/json",
            )
        };
        clauses.into_iter().find_map(offered).ok_or_else(refusal)
    }

    /// The `meta.k8s.io` version to cut a list, or else a single object, down to.
    pub(super) fn partial(self, of_list: bool) -> Result<Option<&'static str>> {
        match self {
            Self::Full => Ok(None),
            Self::Partial { api_version, list } if list == of_list => Ok(Some(api_version)),
            _ if of_list => Err(Error::new(
                406,
                format!("you requested {OBJECT}, but the requested object is a list"),
            )),
            _ => Err(Error::new(
                406,
                format!("you requested {LIST}, but the requested object is not a list"),
            )),
        }
    }
}
