//! Metadata as a parser found it, and its packing into an [`Object`].

use super::{
    compact::{Header, Object},
    owner::letter,
    packed::{push, push_number},
    shape::{
        CLUSTER_ANNOTATION, CLUSTER_IMPLIED, DELETING, HAS_ORIGINAL_VERSION,
        ORIGINAL_VERSION_ANNOTATION, Shape,
    },
};
use crate::model::ObjectSource;
use std::{ops::Range, sync::Arc};

/// Buffers that one unusual object blew up beyond this many entries are not kept for the next.
const KEEP: usize = 4096;

/// Marks a span that points into [`Draft::copied`]. No slice is that long.
const COPIED: usize = 1 << (usize::BITS - 1);

/// Where a string lies: in the parser's input or, if it had to be unescaped, in the draft.
#[derive(Clone, Copy, Default)]
pub(crate) struct Span {
    start: usize,
    end: usize,
}

impl Span {
    #[inline]
    pub(crate) fn new(start: usize, end: usize) -> Self {
        Self { start, end }
    }

    /// The span of whatever `write` appends to a draft's `copied`.
    pub(crate) fn copy(copied: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) -> Self {
        let start = copied.len();
        write(copied);
        Self::new(COPIED + start, COPIED + copied.len())
    }

    #[inline]
    pub(crate) fn get<'a>(self, input: &'a [u8], copied: &'a [u8]) -> &'a [u8] {
        match input.get(self.start..self.end) {
            Some(bytes) => bytes,
            None => &copied[self.start - COPIED..self.end - COPIED],
        }
    }
}

/// One object's metadata. It borrows nothing, so that its buffers serve object after object.
/// Empty strings and a generation of 0 mean absent, as they do to the server.
#[derive(Default)]
pub(crate) struct Draft {
    pub(crate) namespace: Span,
    pub(crate) name: Span,
    pub(crate) uid: Span,
    pub(crate) resource_version: Span,
    pub(crate) generate_name: Span,
    pub(crate) self_link: Span,
    pub(crate) generation: i64,
    /// In Unix seconds, as is `deleted`.
    pub(crate) created: Option<i64>,
    pub(crate) deleted: Option<i64>,
    pub(crate) grace_period: Option<i64>,
    pub(crate) labels: Vec<(Span, Span)>,
    pub(crate) annotations: Vec<(Span, Span)>,
    pub(crate) finalizers: Vec<Span>,
    pub(crate) owners: Vec<OwnerDraft>,
    pub(crate) copied: Vec<u8>,
    /// The first field that could not be read.
    pub(crate) fault: Option<&'static str>,
    /// Whether the namespace could not be read, so that an empty one does not mean none.
    pub(crate) namespace_unknown: bool,
    pub(crate) members: Members,
}

/// Where two members lie in an object's JSON, each from its key to the end of its value. One that
/// is absent is empty.
#[derive(Clone, Default)]
pub(crate) struct Members {
    pub(crate) metadata: Range<usize>,
    pub(crate) managed_fields: Range<usize>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct OwnerDraft {
    pub(crate) api_version: Span,
    pub(crate) kind: Span,
    pub(crate) name: Span,
    pub(crate) uid: Span,
    pub(crate) controller: Option<bool>,
    pub(crate) block_owner_deletion: Option<bool>,
}

#[inline]
fn recycle<T>(buffer: &mut Vec<T>) {
    buffer.clear();
    if buffer.capacity() > KEEP {
        *buffer = Vec::new();
    }
}

impl Draft {
    #[inline]
    pub(crate) fn clear(&mut self) {
        // Field by field, as a new draft around the old buffers costs two copies of it.
        let Self {
            namespace,
            name,
            uid,
            resource_version,
            generate_name,
            self_link,
            generation,
            created,
            deleted,
            grace_period,
            labels,
            annotations,
            finalizers,
            owners,
            copied,
            fault,
            namespace_unknown,
            members,
        } = self;
        [
            *namespace,
            *name,
            *uid,
            *resource_version,
            *generate_name,
            *self_link,
        ] = [Span::default(); 6];
        (
            *generation,
            *created,
            *deleted,
            *grace_period,
            *fault,
            *namespace_unknown,
            *members,
        ) = Default::default();
        recycle(labels);
        recycle(annotations);
        recycle(finalizers);
        recycle(owners);
        recycle(copied);
    }

    #[inline]
    pub(crate) fn get<'a>(&'a self, input: &'a [u8], span: Span) -> &'a [u8] {
        span.get(input, &self.copied)
    }

    #[inline]
    pub(crate) fn annotation<'a>(&'a self, input: &'a [u8], key: &str) -> Option<&'a [u8]> {
        let is_key = |entry: &&(Span, Span)| self.get(input, entry.0) == key.as_bytes();
        let (_, value) = self.annotations.iter().rfind(is_key)?;
        Some(self.get(input, *value))
    }

    /// Sorts labels and annotations by key. Of two equal keys the later one counts.
    pub(crate) fn sort(&mut self, input: &[u8]) {
        let key = |entry: &(Span, Span)| entry.0.get(input, &self.copied);
        for map in [&mut self.labels, &mut self.annotations] {
            // Servers send them sorted.
            if !map.is_sorted_by(|a, b| key(a) < key(b)) {
                map.reverse();
                map.sort_by_key(key);
                map.dedup_by_key(|entry| key(entry));
            }
        }
    }
}

/// The buffers in which an object's text and its shape's are put together.
#[derive(Default)]
pub(crate) struct Packer {
    text: Vec<u8>,
    shape: Vec<u8>,
}

impl Packer {
    /// Makes an object of a sorted draft; `shape` finds or makes the [`Shape`] for a text.
    /// An error says what is wrong with the metadata, and quotes none of it.
    pub(crate) fn pack(
        &mut self,
        draft: &Draft,
        input: &[u8],
        source: Arc<ObjectSource>,
        shape: impl FnOnce(&[u8]) -> Option<Arc<Shape>>,
    ) -> Result<Object, &'static str> {
        const NOT_UTF8: &str = "its metadata is not valid UTF-8";
        recycle(&mut self.text);
        recycle(&mut self.shape);

        let mut ends = [0; 4];
        let identity = [
            draft.namespace,
            draft.name,
            draft.uid,
            draft.resource_version,
        ];
        for (end, span) in ends.iter_mut().zip(identity) {
            self.text.extend_from_slice(draft.get(input, span));
            *end = u16::try_from(self.text.len())
                .map_err(|_| "its name, namespace, UID and resourceVersion exceed 64 KiB")?;
        }
        if ends[0] == ends[1] {
            return Err("it has no name");
        }
        self.pack_collections(draft, input, source.cluster.as_str());
        self.pack_extras(draft, input);

        let text = str::from_utf8(&self.text).map_err(|_| NOT_UTF8)?;
        if !ends.iter().all(|end| text.is_char_boundary((*end).into())) {
            return Err(NOT_UTF8);
        }
        let header = Header {
            ends,
            created: draft.created.unwrap_or(i64::MIN),
            generation: draft.generation,
            source,
            shape: shape(&self.shape).ok_or(NOT_UTF8)?,
        };
        Ok(Object::new(header, text))
    }

    fn pack_collections(&mut self, draft: &Draft, input: &[u8], cluster: &str) {
        let Self { text, shape } = self;
        let get = |span| draft.get(input, span);
        let mut flags = if draft.deleted.is_some() { DELETING } else { 0 };
        shape.push(0); // The flags, once they are known.
        push_number(shape, draft.labels.len());
        push_number(shape, draft.annotations.len());
        push_number(shape, draft.finalizers.len());
        push_number(shape, draft.owners.len());

        for &(key, value) in &draft.labels {
            push(shape, get(key));
            push(text, get(value));
        }
        let mut original_version: &[u8] = &[];
        for &(key, value) in &draft.annotations {
            let (key, value) = (get(key), get(value));
            push(shape, key);
            if key == ORIGINAL_VERSION_ANNOTATION.as_bytes() {
                flags |= HAS_ORIGINAL_VERSION;
                original_version = value;
            } else if key == CLUSTER_ANNOTATION.as_bytes() && value == cluster.as_bytes() {
                flags |= CLUSTER_IMPLIED;
            } else {
                push(text, value);
            }
        }
        for &finalizer in &draft.finalizers {
            push(shape, get(finalizer));
        }
        for owner in &draft.owners {
            push(shape, get(owner.api_version));
            push(shape, get(owner.kind));
            push(
                shape,
                &[owner.controller, owner.block_owner_deletion].map(letter),
            );
            push(text, get(owner.name));
            push(text, get(owner.uid));
        }
        push(shape, original_version);
        shape[0] = flags as u8;
    }

    fn pack_extras(&mut self, draft: &Draft, input: &[u8]) {
        let generate_name = draft.get(input, draft.generate_name);
        let self_link = draft.get(input, draft.self_link);
        let numbers = [draft.deleted, draft.grace_period];
        if numbers == [None, None] && self_link.is_empty() {
            if !generate_name.is_empty() {
                push(&mut self.text, generate_name);
            }
            return;
        }
        push(&mut self.text, generate_name);
        for number in numbers {
            let decimal = number.map(|number| number.to_string()).unwrap_or_default();
            push(&mut self.text, decimal.as_bytes());
        }
        push(&mut self.text, self_link);
    }
}
