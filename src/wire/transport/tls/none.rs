//! Without a TLS feature of this crate. The program may still have turned on one of kube's, whose
//! client speaks HTTP/1.1.

use super::Io;
use crate::model::{BoxError, Result};

pub(crate) enum Tls {}

impl Tls {
    pub(crate) fn new(_: &kube::Config) -> Result<Option<Self>> {
        Ok(None)
    }

    pub(crate) async fn connect(&self, _: impl Io) -> Result<Option<Box<dyn Io>>, BoxError> {
        match *self {}
    }
}
