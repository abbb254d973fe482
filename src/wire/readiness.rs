//! Whether a server is ready. While kcp starts, it denies workspaces and APIs that it has.

use crate::{
    model::{Endpoint, Error, ErrorKind, Result},
    wire::transport::{Request, Transport},
};

pub(crate) enum Readiness {
    Ready,
    /// It answers, and does not know the credentials.
    Unauthorized(Error),
    Starting(Error),
    Down(Error),
}

impl Readiness {
    /// Asks `/readyz`, once.
    pub(crate) async fn of(transport: &Transport, endpoint: &Endpoint) -> Self {
        let Err(error) = transport.open(&Request::readyz(endpoint)).await else {
            return Self::Ready;
        };
        match error.status_code() {
            Some(code @ 500..) => Self::Starting(Error::new(
                ErrorKind::Unavailable,
                format!("{endpoint} is starting or unhealthy: /readyz answers {code}"),
            )),
            Some(401) => Self::Unauthorized(error),
            // A proxy may not pass it on, and then nothing speaks against the server.
            Some(_) => Self::Ready,
            None => Self::Down(error),
        }
    }

    pub(crate) fn or_error(self) -> Result<()> {
        match self {
            Self::Ready | Self::Unauthorized(_) => Ok(()),
            Self::Starting(error) | Self::Down(error) => Err(error),
        }
    }
}
