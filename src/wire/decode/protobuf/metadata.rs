//! Reads an `ObjectMeta` into a draft.

use super::wire::{Message, Step, Stop, Value};
use crate::model::{Draft, OwnerDraft, Span};
use k8s_openapi::jiff::Timestamp;

const MALFORMED: &str = "its metadata is not well-formed protobuf";

/// Reads any Kubernetes object: its metadata is always its first field.
#[inline]
pub(super) fn object(object: Step<Message<'_>>, draft: &mut Draft) {
    draft.clear();
    // The namespace may lie behind the point at which a message breaks off.
    draft.namespace_unknown = true;
    let read = object.and_then(|object| {
        object.field(1)?.each(|number, value| {
            if field(number, value, draft).is_err() {
                draft.fault = Some(MALFORMED);
                // A key without its namespace would be that of another object.
                if number == 3 {
                    return Err(Stop::Malformed);
                }
            }
            Ok(())
        })
    });
    match read {
        Ok(()) => draft.namespace_unknown = false,
        Err(_) => draft.fault = Some(MALFORMED),
    }
}

#[inline(always)]
fn field(number: u64, value: Value<'_>, draft: &mut Draft) -> Step {
    match number {
        1 => draft.name = value.span()?,
        2 => draft.generate_name = value.span()?,
        3 => {
            draft.namespace = value.span()?;
            draft.namespace_unknown = false;
        }
        4 => draft.self_link = value.span()?,
        5 => draft.uid = value.span()?,
        6 => draft.resource_version = value.span()?,
        7 => draft.generation = value.integer()?,
        8 => draft.created = time(value.message()?)?,
        9 => draft.deleted = time(value.message()?)?,
        10 => draft.grace_period = Some(value.integer()?),
        11 => draft.labels.push(entry(value.message()?)?),
        12 => draft.annotations.push(entry(value.message()?)?),
        13 => draft.owners.push(owner(value.message()?)?),
        14 => draft.finalizers.push(value.span()?),
        _ => {}
    }
    Ok(())
}

/// An unset time is an empty message.
fn time(message: Message<'_>) -> Step<Option<i64>> {
    let mut seconds = (!message.bytes().is_empty()).then_some(0);
    message.each(|number, value| {
        if number == 1 {
            let time = Timestamp::from_second(value.integer()?).or(Err(Stop::Malformed))?;
            seconds = Some(time.as_second());
        }
        Ok(())
    })?;
    Ok(seconds)
}

#[inline(always)]
fn entry(message: Message<'_>) -> Step<(Span, Span)> {
    // Most often it is a short key and a short value.
    if let [0x0a, key @ ..0x80, rest @ ..] = message.bytes()
        && let Some([0x12, value @ ..0x80, rest @ ..]) = rest.get(usize::from(*key)..)
        && rest.len() == usize::from(*value)
    {
        let key_end = message.at + 2 + usize::from(*key);
        return Ok((
            Span::new(message.at + 2, key_end),
            Span::new(key_end + 2, key_end + 2 + rest.len()),
        ));
    }
    let mut entry = (Span::default(), Span::default());
    message.each(|number, value| {
        match number {
            1 => entry.0 = value.span()?,
            2 => entry.1 = value.span()?,
            _ => {}
        }
        Ok(())
    })?;
    Ok(entry)
}

fn owner(message: Message<'_>) -> Step<OwnerDraft> {
    let mut owner = OwnerDraft::default();
    message.each(|number, value| {
        match number {
            1 => owner.kind = value.span()?,
            3 => owner.name = value.span()?,
            4 => owner.uid = value.span()?,
            5 => owner.api_version = value.span()?,
            6 => owner.controller = Some(value.integer()? != 0),
            7 => owner.block_owner_deletion = Some(value.integer()? != 0),
            _ => {}
        }
        Ok(())
    })?;
    Ok(owner)
}
