//! Private parts, opened to this crate's own tests, benchmarks and fuzzers.
//!
//! This is no part of the API: it changes without notice.

use crate::{
    model::{
        ClusterName, ClusterScope, Endpoint, FieldSelector, Key, Limits, Object, ObjectSource,
        Resource, Result, syntax,
    },
    wire::decode::{Decoder, Format, Frame, Item, ListReader, WatchReader},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

/// What a reader handed out, in a form that can be kept and compared.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Seen {
    Object(Object),
    Undecodable {
        key: Option<Key>,
        resource_version: Option<String>,
        message: String,
    },
    Deleted(Box<Seen>),
    Bookmark {
        resource_version: String,
        initial_events_end: bool,
    },
    Error(Box<kube::core::Status>),
}

/// The decoders of `widgets.v1.example.io`.
pub struct Wire {
    decoder: Decoder,
    limits: Limits,
}

fn widgets() -> Resource {
    "widgets.v1.example.io".parse().expect("a valid resource")
}

impl Default for Wire {
    fn default() -> Self {
        Self::new(None, Limits::default(), &[])
    }
}

impl Wire {
    /// For one cluster, or else for the wildcard.
    pub fn new(cluster: Option<ClusterName>, limits: Limits, drop_annotations: &[&str]) -> Self {
        let scope = ClusterScope {
            endpoint: Endpoint::opaque(),
            cluster,
        };
        let dropped = drop_annotations.iter().map(|key| key.to_string()).collect();
        Self {
            decoder: Decoder::new(scope, widgets(), limits, dropped),
            limits,
        }
    }

    /// Reads one JSON object.
    pub fn object(&mut self, json: &[u8]) -> Result<Object> {
        self.decoder.object(json)
    }

    /// Reads a list, and returns its resourceVersion and continue token. `sink` also gets each
    /// object's JSON.
    pub fn list<'a>(
        &mut self,
        content_type: &str,
        chunks: impl IntoIterator<Item = &'a [u8]>,
        mut sink: impl FnMut(Seen, &[u8]),
    ) -> Result<(String, String)> {
        let mut reader = ListReader::new(Format::from_content_type(content_type), self.limits);
        let mut sink = |item: Item<'_>| {
            let (seen, json) = of_item(item);
            sink(seen, json);
        };
        for chunk in chunks {
            reader.push(chunk, &mut self.decoder, &mut sink)?;
        }
        let end = reader.finish()?;
        Ok((end.resource_version, end.continue_token))
    }

    /// Reads a watch.
    pub fn watch<'a>(
        &mut self,
        content_type: &str,
        chunks: impl IntoIterator<Item = &'a [u8]>,
        mut sink: impl FnMut(Seen),
    ) -> Result<()> {
        let mut reader = WatchReader::new(Format::from_content_type(content_type), self.limits);
        chunks.into_iter().try_for_each(|chunk| {
            reader.push(chunk, &mut self.decoder, &mut |frame| sink(of_frame(frame)))
        })
    }
}

fn of_item(item: Item<'_>) -> (Seen, &[u8]) {
    match item {
        Ok(item) => (Seen::Object(item.object), item.json),
        Err(bad) => {
            let seen = Seen::Undecodable {
                key: bad.key,
                resource_version: bad.resource_version,
                message: bad.error.to_string(),
            };
            (seen, &[])
        }
    }
}

fn of_frame(frame: Frame<'_>) -> Seen {
    match frame {
        Frame::Upsert(item) => of_item(item).0,
        Frame::Deleted(item) => Seen::Deleted(Box::new(of_item(item).0)),
        Frame::Bookmark {
            resource_version,
            initial_events_end,
        } => Seen::Bookmark {
            resource_version,
            initial_events_end,
        },
        Frame::Error(status) => Seen::Error(Box::new(status)),
    }
}

/// The widget with this metadata, as a [`Wire`] would make it.
pub fn object_from_meta(cluster: ClusterName, meta: &ObjectMeta) -> Result<Object> {
    Object::from_meta(
        ObjectSource::new(Endpoint::opaque(), cluster, widgets()),
        meta,
    )
}

/// Parses a field selector, and prints it as it would be sent.
pub fn field_selector(text: &str) -> Result<String> {
    FieldSelector::parse(text).map(|selector| selector.to_string())
}

/// Splits a server URL into its endpoint and cluster.
pub fn endpoint(url: &str) -> Result<(Endpoint, Option<ClusterName>)> {
    Endpoint::parse(url)
}

/// An object's name as it would go into a URL.
pub fn path_segment(name: &str) -> Result<String> {
    syntax::path_segment(name).map(|segment| segment.to_string())
}
