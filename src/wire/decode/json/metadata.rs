//! Reads an object's `metadata` into a draft.
//!
//! A field of the wrong type is noted and skipped, so that the object's name can still be told
//! and the next object found.

use super::cursor::{Cursor, Step, is_space};
use crate::{
    model::{Draft, Object, OwnerDraft, Result, Span},
    wire::decode::{
        decoder::Decoder,
        output::{broken, too_large},
    },
};
use k8s_openapi::jiff::fmt::temporal::DateTimeParser;

impl Decoder {
    /// Decodes one whole JSON object of any kind, such as the reply to a GET or a write.
    pub(crate) fn object(&mut self, json: &[u8]) -> Result<Object> {
        if json.len() > self.limits.object_bytes {
            return Err(too_large(&self.limits));
        }
        let mut cursor = Cursor::new(json, self.limits.nesting);
        object(&mut cursor, &mut self.draft).map_err(|stop| stop.into_error(&self.limits))?;
        if !json[cursor.at..].iter().copied().all(is_space) {
            return Err(broken("the reply goes on after its JSON object"));
        }
        self.item(json, json)
            .map(|item| item.object)
            .map_err(|bad| bad.error)
    }
}

/// Reads the value at the cursor as a Kubernetes object, and returns its text.
pub(super) fn object<'a>(json: &mut Cursor<'a>, draft: &mut Draft) -> Step<&'a [u8]> {
    draft.clear();
    json.peek()?;
    let start = json.at;
    let fits = json.each(b'{', |json| {
        let member = json.at;
        let key = json.key(&mut draft.copied)?;
        if draft.get(json.input, key) != b"metadata" {
            return json.skip().map(drop);
        }
        if !json.each(b'{', |json| field(json, draft, start))? {
            draft.fault.get_or_insert("its metadata is no JSON object");
        }
        draft.members.metadata = member - start..json.at - start;
        Ok(())
    })?;
    if !fits {
        draft.fault.get_or_insert("it is no JSON object");
    }
    Ok(&json.input[start..json.at])
}

/// Reads one member of the metadata of the object that begins at `start`.
#[inline]
fn field(json: &mut Cursor<'_>, draft: &mut Draft, start: usize) -> Step {
    let member = json.at;
    let key = json.key(&mut draft.copied)?;
    let copied = &mut draft.copied;
    let (fits, fault) = match key.get(json.input, copied) {
        b"name" => (
            text(json, copied, &mut draft.name)?,
            "its name is no string",
        ),
        b"namespace" => {
            draft.namespace_unknown = !text(json, copied, &mut draft.namespace)?;
            (!draft.namespace_unknown, "its namespace is no string")
        }
        b"uid" => (text(json, copied, &mut draft.uid)?, "its uid is no string"),
        b"resourceVersion" => (
            text(json, copied, &mut draft.resource_version)?,
            "its resourceVersion is no string",
        ),
        b"generateName" => (
            text(json, copied, &mut draft.generate_name)?,
            "its generateName is no string",
        ),
        b"selfLink" => (
            text(json, copied, &mut draft.self_link)?,
            "its selfLink is no string",
        ),
        b"generation" => {
            let mut generation = None;
            let fits = integer(json, &mut generation)?;
            draft.generation = generation.unwrap_or_default();
            (fits, "its generation is no integer")
        }
        b"creationTimestamp" => (
            time(json, copied, &mut draft.created)?,
            "its creationTimestamp is no time",
        ),
        b"deletionTimestamp" => (
            time(json, copied, &mut draft.deleted)?,
            "its deletionTimestamp is no time",
        ),
        b"deletionGracePeriodSeconds" => (
            integer(json, &mut draft.grace_period)?,
            "its deletionGracePeriodSeconds is no integer",
        ),
        b"labels" => (
            map(json, copied, &mut draft.labels)?,
            "its labels are no map of strings",
        ),
        b"annotations" => (
            map(json, copied, &mut draft.annotations)?,
            "its annotations are no map of strings",
        ),
        b"finalizers" => (
            list(json, copied, &mut draft.finalizers, text)?,
            "its finalizers are no list of strings",
        ),
        b"ownerReferences" => (
            list(json, copied, &mut draft.owners, owner)?,
            "its ownerReferences are malformed",
        ),
        b"managedFields" => {
            json.skip()?;
            draft.members.managed_fields = member - start..json.at - start;
            return Ok(());
        }
        _ => return json.skip().map(drop),
    };
    if !fits {
        draft.fault.get_or_insert(fault);
    }
    Ok(())
}

// Each of the following reads one value into `out`, and says whether it had the right type.
// `null` always has.

#[inline(always)]
pub(super) fn text(json: &mut Cursor<'_>, copied: &mut Vec<u8>, out: &mut Span) -> Step<bool> {
    if json.peek()? != b'"' {
        *out = Span::default();
        return Ok(json.skip()? == b"null");
    }
    *out = json.string(copied)?;
    Ok(true)
}

fn integer(json: &mut Cursor<'_>, out: &mut Option<i64>) -> Step<bool> {
    let token = json.skip()?;
    *out = str::from_utf8(token)
        .ok()
        .and_then(|digits| digits.parse().ok());
    Ok(out.is_some() || token == b"null")
}

fn flag(json: &mut Cursor<'_>, out: &mut Option<bool>) -> Step<bool> {
    *out = match json.skip()? {
        b"true" => Some(true),
        b"false" => Some(false),
        b"null" => None,
        _ => return Ok(false),
    };
    Ok(true)
}

fn time(json: &mut Cursor<'_>, copied: &mut Vec<u8>, out: &mut Option<i64>) -> Step<bool> {
    if json.peek()? != b'"' {
        *out = None;
        return Ok(json.skip()? == b"null");
    }
    let text = json.string(copied)?.get(json.input, copied);
    *out = DateTimeParser::new()
        .parse_timestamp(text)
        .ok()
        .map(|time| time.as_second());
    Ok(out.is_some())
}

#[inline]
fn map(json: &mut Cursor<'_>, copied: &mut Vec<u8>, out: &mut Vec<(Span, Span)>) -> Step<bool> {
    out.clear();
    let mut all_fit = true;
    let is_map = json.each(b'{', |json| {
        let (key, mut value) = (json.key(copied)?, Span::default());
        all_fit &= text(json, copied, &mut value)?;
        out.push((key, value));
        Ok(())
    })?;
    Ok(is_map && all_fit)
}

#[inline]
fn list<T: Default>(
    json: &mut Cursor<'_>,
    copied: &mut Vec<u8>,
    out: &mut Vec<T>,
    read: impl Fn(&mut Cursor<'_>, &mut Vec<u8>, &mut T) -> Step<bool>,
) -> Step<bool> {
    out.clear();
    let mut all_fit = true;
    let is_list = json.each(b'[', |json| {
        let mut element = T::default();
        all_fit &= read(json, copied, &mut element)?;
        out.push(element);
        Ok(())
    })?;
    Ok(is_list && all_fit)
}

fn owner(json: &mut Cursor<'_>, copied: &mut Vec<u8>, out: &mut OwnerDraft) -> Step<bool> {
    let mut all_fit = true;
    let is_object = json.each(b'{', |json| {
        all_fit &= match json.key(copied)?.get(json.input, copied) {
            b"apiVersion" => text(json, copied, &mut out.api_version)?,
            b"kind" => text(json, copied, &mut out.kind)?,
            b"name" => text(json, copied, &mut out.name)?,
            b"uid" => text(json, copied, &mut out.uid)?,
            b"controller" => flag(json, &mut out.controller)?,
            b"blockOwnerDeletion" => flag(json, &mut out.block_owner_deletion)?,
            _ => json.skip().map(|_| true)?,
        };
        Ok(())
    })?;
    Ok(is_object && all_fit)
}
