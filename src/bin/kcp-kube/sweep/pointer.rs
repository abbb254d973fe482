//! A JSON pointer (RFC 6901) that creates what is missing on its way.

use anyhow::{Context, Error, Result, bail, ensure};
use serde_json::{Map, Value};
use std::str::FromStr;

#[derive(Clone)]
pub(crate) struct Pointer(String);

impl FromStr for Pointer {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(
            text.starts_with('/') && !text.split('/').skip(1).any(str::is_empty),
            "a pointer is a path of field names, such as /spec/size"
        );
        let mut escapes = text.split('~').skip(1);
        ensure!(
            escapes.all(|rest| rest.starts_with(['0', '1'])),
            "in a pointer, write ~0 for ~ and ~1 for /"
        );
        Ok(Self(text.to_owned()))
    }
}

impl Pointer {
    pub(crate) fn is_in_status(&self) -> bool {
        self.0.split('/').nth(1) == Some("status")
    }

    pub(crate) fn get<'a>(&self, json: &'a Value) -> Option<&'a Value> {
        json.pointer(&self.0)
    }

    /// A missing parent becomes an object. A list never grows, so that setting twice is as good
    /// as once.
    pub(crate) fn set(&self, json: &mut Value, value: Value) -> Result<()> {
        let (mut place, mut parent) = (json, String::new());
        for step in self.0.split('/').skip(1) {
            if place.is_null() {
                *place = Map::new().into();
            }
            place = match place {
                Value::Object(fields) => {
                    let name = step.replace("~1", "/").replace("~0", "~");
                    fields.entry(name).or_insert(Value::Null)
                }
                Value::Array(items) => {
                    let item = step.parse().ok().and_then(|at: usize| items.get_mut(at));
                    item.with_context(|| format!("the list {parent} has no item {step}"))?
                }
                _ => bail!("{parent} is neither an object nor a list"),
            };
            parent = format!("{parent}/{step}");
        }
        *place = value;
        Ok(())
    }
}
