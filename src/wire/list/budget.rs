//! The limits on one list as a whole, be it paged, in one piece or streamed.

use crate::{
    model::{Error, ErrorKind, Limits, Result},
    wire::{backoff, transport::Transport},
};
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

#[derive(Clone, Copy)]
pub(crate) struct ListBudget {
    limits: Limits,
    timeout: Duration,
    deadline: Instant,
    /// Bytes that never add up to an object are no sign of life.
    next_object_by: Instant,
    objects: usize,
    bytes: u64,
}

impl ListBudget {
    pub(crate) fn new(transport: &Transport) -> Self {
        Self {
            limits: transport.limits,
            timeout: transport.timeout,
            deadline: backoff::after(transport.limits.list_time),
            next_object_by: backoff::after(transport.timeout),
            objects: 0,
            bytes: 0,
        }
    }

    pub(super) fn begin_page(&mut self) {
        self.next_object_by = backoff::after(self.timeout);
    }

    /// Waits for the next bytes of a reply.
    pub(crate) async fn read<T>(&self, chunk: impl Future<Output = T>) -> Result<T> {
        let due = self.deadline.min(self.next_object_by);
        // A timeout alone never fires on a server that always has bytes ready.
        if Instant::now() < due
            && let Ok(chunk) = timeout_at(due, chunk).await
        {
            return Ok(chunk);
        }
        if due == self.deadline {
            let limit = self.limits.list_time;
            return Err(exceeded(format!(
                "did not end within the limit of {limit:?}; see Limits::list_time"
            )));
        }
        let why = format!("the list brought no whole object for {:?}", self.timeout);
        Err(Error::new(ErrorKind::Timeout, why))
    }

    /// Counts what [`read`](Self::read) brought.
    pub(crate) fn spend(&mut self, bytes: usize, objects: usize) -> Result<()> {
        if objects > 0 {
            self.begin_page();
        }
        self.objects += objects;
        self.bytes += bytes as u64;
        let Limits {
            list_objects,
            list_bytes,
            ..
        } = self.limits;
        if self.objects > list_objects {
            return Err(exceeded(format!(
                "has more than the limit of {list_objects} objects; see Limits::list_objects"
            )));
        }
        if self.bytes > list_bytes {
            return Err(exceeded(format!(
                "has more than the limit of {list_bytes} bytes; see Limits::list_bytes"
            )));
        }
        Ok(())
    }
}

fn exceeded(how: String) -> Error {
    Error::new(ErrorKind::LimitExceeded, format!("the list {how}"))
}
