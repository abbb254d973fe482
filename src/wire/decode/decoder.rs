//! From a parser's draft to an object, whatever the format was.

use super::{
    intern::{ObjectSources, Shapes},
    output::{Decoded, Frame, Item, Undecodable, broken},
};
use crate::model::{
    CLUSTER_ANNOTATION, ClusterScope, Draft, Key, Limits, ORIGINAL_VERSION_ANNOTATION, Object,
    ObjectSource, Packer, Resource, Result,
};
use std::sync::Arc;

const INITIAL_EVENTS_END: &str = "k8s.io/initial-events-end";

/// Makes the objects of one resource in one scope. It lives across lists and watches, so that all
/// its objects share their sources and shapes.
pub(crate) struct Decoder {
    scope: ClusterScope,
    resource: Resource,
    pub(super) limits: Limits,
    drop_annotations: Arc<[String]>,
    /// The source of all objects, unless the scope is a wildcard.
    fixed_source: Option<Arc<ObjectSource>>,
    sources: ObjectSources,
    shapes: Shapes,
    packer: Packer,
    pub(super) draft: Draft,
}

impl Decoder {
    /// `resource` carries the version being read. A trailing `*` in one of `drop_annotations`
    /// matches a prefix; kcp's two annotations are never dropped.
    pub(crate) fn new(
        scope: ClusterScope,
        resource: Resource,
        limits: Limits,
        drop_annotations: Arc<[String]>,
    ) -> Self {
        let source = |cluster| ObjectSource::new(scope.endpoint.clone(), cluster, resource.clone());
        Self {
            fixed_source: scope.cluster.clone().map(source).map(Arc::new),
            scope,
            resource,
            limits,
            drop_annotations,
            sources: ObjectSources::default(),
            shapes: Shapes::default(),
            packer: Packer::default(),
            draft: Draft::default(),
        }
    }

    /// Finishes the draft, whose spans point into `input`.
    #[inline]
    pub(super) fn item<'a>(&mut self, input: &[u8], json: &'a [u8]) -> Item<'a> {
        match self.build(input) {
            Ok(object) => Ok(Decoded {
                object,
                json,
                members: self.draft.members.clone(),
            }),
            Err(why) => Err(self.salvage(input, why)),
        }
    }

    fn build(&mut self, input: &[u8]) -> Result<Object, &'static str> {
        if let Some(fault) = self.draft.fault {
            return Err(fault);
        }
        let source = self.source(input)?;
        if !self.drop_annotations.is_empty() {
            let Draft {
                annotations,
                copied,
                ..
            } = &mut self.draft;
            annotations
                .retain(|(key, _)| !is_dropped(key.get(input, copied), &self.drop_annotations));
        }
        self.draft.sort(input);
        self.packer
            .pack(&self.draft, input, source, |text| self.shapes.get(text))
    }

    #[inline]
    fn source(&mut self, input: &[u8]) -> Result<Arc<ObjectSource>, &'static str> {
        if let Some(source) = &self.fixed_source {
            return Ok(source.clone());
        }
        let cluster = self.draft.annotation(input, CLUSTER_ANNOTATION).ok_or(
            "it has no kcp.io/cluster annotation, which kcp sets on all that a wildcard returns",
        )?;
        let make =
            |name| ObjectSource::new(self.scope.endpoint.clone(), name, self.resource.clone());
        self.sources
            .get(cluster, make)
            .ok_or("its kcp.io/cluster annotation is no cluster name")
    }

    #[cold]
    fn salvage(&mut self, input: &[u8], why: &str) -> Undecodable {
        let source = self.source(input).ok();
        let draft = &self.draft;
        let text = |span| str::from_utf8(draft.get(input, span)).ok();
        let filled = |span| text(span).filter(|text| !text.is_empty());
        let namespace = text(draft.namespace).filter(|_| !draft.namespace_unknown);
        let key = match (source, namespace, filled(draft.name)) {
            (Some(source), Some(namespace), Some(name)) => Some(Key::new(
                &self.resource,
                &source.cluster,
                Some(namespace),
                name,
            )),
            _ => None,
        };
        let error = match &key {
            Some(_) => broken(why).context("cannot decode the object"),
            None => broken(why).context(format_args!("cannot decode one of {}", self.resource)),
        };
        Undecodable {
            key,
            resource_version: filled(draft.resource_version).map(String::from),
            metadata: None,
            error,
        }
    }

    /// Finishes the draft as the object of a watch event of any type but `ERROR`.
    #[inline]
    pub(super) fn frame<'a>(
        &mut self,
        kind: &[u8],
        input: &[u8],
        json: &'a [u8],
    ) -> Result<Frame<'a>> {
        match kind {
            b"ADDED" | b"MODIFIED" => Ok(Frame::Upsert(self.item(input, json))),
            b"DELETED" => Ok(Frame::Deleted(self.item(input, json))),
            b"BOOKMARK" => match str::from_utf8(self.draft.get(input, self.draft.resource_version))
            {
                Ok("") | Err(_) => Err(broken("a bookmark has no resourceVersion")),
                Ok(resource_version) => Ok(Frame::Bookmark {
                    resource_version: resource_version.into(),
                    initial_events_end: self.draft.annotation(input, INITIAL_EVENTS_END)
                        == Some(b"true"),
                }),
            },
            _ => Err(broken("the watch sent something that is no event")),
        }
    }
}

fn is_dropped(key: &[u8], patterns: &[String]) -> bool {
    let matches = |pattern: &String| match pattern.strip_suffix('*') {
        Some(prefix) => key.starts_with(prefix.as_bytes()),
        None => key == pattern.as_bytes(),
    };
    patterns.iter().any(matches)
        && key != CLUSTER_ANNOTATION.as_bytes()
        && key != ORIGINAL_VERSION_ANNOTATION.as_bytes()
}
