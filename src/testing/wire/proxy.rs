//! Faults for the proxy that this crate's own tests put in front of real servers.

use bytes::Bytes;
use http::Response;
use http_body_util::BodyExt;

use super::fault::{Effect, Fault};
use super::server::{JSON, refusal, respond};

#[doc(hidden)]
impl Fault {
    /// Whether it strikes only some requests. [`intercept`](Self::intercept) cannot tell which.
    pub fn has_conditions(&self) -> bool {
        let is_counted = self.skip > 0 || self.times < usize::MAX;
        !self.conditions.is_empty() || is_counted || self.chance.is_some()
    }

    /// Strikes one request, which `forward` would serve. `None` stands for a dropped connection.
    pub async fn intercept<B: From<Bytes>>(
        self,
        forward: impl Future<Output = Option<Response<B>>>,
    ) -> Option<Response<B>> {
        let response = match self.effect {
            Effect::Refuse(error) => refusal(&error),
            Effect::Raw(code, body) => respond(code, JSON, body),
            Effect::Delay(delay) => {
                tokio::time::sleep(delay).await;
                return forward.await;
            }
            Effect::Hang => std::future::pending().await,
            Effect::LoseReply => return forward.await.and(None),
            // Faults of watches have conditions.
            Effect::Disconnect | Effect::Watch(_) | Effect::CloseWatch => return None,
        };
        let (parts, body) = response.into_parts();
        let body = body.collect().await.ok()?.to_bytes();
        Some(Response::from_parts(parts, body.into()))
    }
}
