//! What to do to each object.

use super::pointer::Pointer;
use anyhow::{Result, anyhow, bail};
use kcp_kube::Selector;
use serde_json::Value;

#[derive(Clone)]
pub(crate) enum Edit {
    /// `None` removes the label.
    Label(String, Option<String>),
    Set(Pointer, Value),
    RemoveFinalizer(String),
    Delete,
}

impl Edit {
    /// Parses `KEY=VALUE` or `KEY-`.
    pub(crate) fn label(text: &str) -> Result<Self> {
        let (key, value) = match (text.split_once('='), text.strip_suffix('-')) {
            (Some((key, value)), _) => (key, Some(value)),
            (None, Some(key)) => (key, None),
            (None, None) => bail!("expected KEY=VALUE, or KEY- to remove a label"),
        };
        // What can be selected is what can be a label.
        Selector::default().equals(key, value.unwrap_or_default())?;
        Ok(Self::Label(key.to_owned(), value.map(str::to_owned)))
    }

    pub(crate) fn remove_finalizer(name: &str) -> Result<Self> {
        // Finalizers are named as label keys are.
        if Selector::default().equals(name, "").is_err() {
            bail!("expected the name of a finalizer, such as example.io/cleanup");
        }
        Ok(Self::RemoveFinalizer(name.to_owned()))
    }

    /// The start of a question, which the objects complete.
    pub(crate) fn describe(&self) -> String {
        match self {
            Self::Label(key, Some(value)) => format!("Set the label {key}={value} on"),
            Self::Label(key, None) => format!("Remove the label {key} from"),
            Self::Set(..) => "Set this field in".to_owned(),
            Self::RemoveFinalizer(name) => format!("Remove the finalizer {name} from"),
            Self::Delete => "Delete".to_owned(),
        }
    }

    /// Parses `/pointer=JSON`. Either side may have an `=` of its own.
    pub(crate) fn set(text: &str) -> Result<Self> {
        let mut error = None;
        for (at, _) in text.match_indices('=') {
            match serde_json::from_str(&text[at + 1..]) {
                Ok(value) => return Ok(Self::Set(text[..at].parse()?, value)),
                Err(why) => error = error.or(Some(why)),
            }
        }
        Err(match error {
            Some(why) => anyhow!(r#"the value is not JSON ({why}); quote a string: '/a/b="text"'"#),
            None => anyhow!("expected /POINTER=JSON, such as /spec/size=3"),
        })
    }
}
