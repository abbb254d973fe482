//! The `Status` of a watch's `ERROR` event.

use super::wire::{Message, Step};
use kube::core::{
    Status,
    response::{StatusCause, StatusDetails, StatusSummary},
};

pub(super) fn status(message: Message<'_>) -> Step<Status> {
    let mut status = Status::default();
    message.each(|number, value| {
        match number {
            2 => {
                status.status = match value.message()?.bytes() {
                    b"Success" => Some(StatusSummary::Success),
                    b"Failure" => Some(StatusSummary::Failure),
                    _ => None,
                }
            }
            3 => status.message = String::from_utf8_lossy(value.message()?.bytes()).into(),
            4 => status.reason = value.string()?,
            5 => status.details = Some(details(value.message()?)?),
            6 => status.code = value.integer()?.try_into().unwrap_or_default(),
            _ => {}
        }
        Ok(())
    })?;
    Ok(status)
}

fn details(message: Message<'_>) -> Step<StatusDetails> {
    let mut details = StatusDetails {
        name: text(message, 1)?,
        group: text(message, 2)?,
        kind: text(message, 3)?,
        uid: text(message, 6)?,
        causes: Vec::new(),
        retry_after_seconds: 0,
    };
    message.each(|number, value| {
        match number {
            4 => {
                let cause = value.message()?;
                details.causes.push(StatusCause {
                    reason: text(cause, 1)?,
                    message: text(cause, 2)?,
                    field: text(cause, 3)?,
                });
            }
            5 => details.retry_after_seconds = value.integer()?.try_into().unwrap_or_default(),
            _ => {}
        }
        Ok(())
    })?;
    Ok(details)
}

fn text(message: Message<'_>, number: u64) -> Step<String> {
    Ok(String::from_utf8_lossy(message.field(number)?.bytes()).into())
}
