//! One HTTP exchange: the log, faults, the API, and the response.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use futures_util::TryStreamExt;
use http::header::{CONTENT_TYPE, RETRY_AFTER, WARNING};
use http::{HeaderValue, StatusCode};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited, StreamBody};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::dispatch::dispatch;
use super::fault::{Effect, Faults};
use super::handlers::Reply;
use super::log::Log;
use super::request::Request;
use crate::testing::api::patch::MAX_BODY;
use crate::testing::controllers::settle;
use crate::testing::error::{Error, Result};
use crate::testing::state::watchers::Order;
use crate::testing::state::world::{ShardId, World};

pub(crate) type Body = UnsyncBoxBody<Bytes, io::Error>;
type Response = http::Response<Body>;

pub(super) const JSON: &str = "application/json";
const TEXT: &str = "text/plain; charset=utf-8";
/// Warnings per response; clients refuse one with too many headers.
const MAX_WARNINGS: usize = 32;

#[derive(Default)]
pub(crate) struct Server {
    pub(crate) world: Arc<Mutex<World>>,
    pub(crate) faults: Mutex<Faults>,
    pub(crate) log: Mutex<Log>,
    pub(crate) connections: AtomicUsize,
}

/// An address at which the server is reached.
pub(crate) struct Door {
    pub(crate) name: String,
    /// `None` for the front proxy.
    pub(crate) shard: Option<ShardId>,
    /// Cancelled while the door is shut, which ends its connections. Reopening puts a new one here.
    pub(crate) open: Mutex<CancellationToken>,
}

impl Server {
    /// Runs `change`, and then the controllers.
    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        let mut world = self.world.lock();
        let result = change(&mut world);
        settle(&mut world);
        world.serving_request = false;
        result
    }

    pub(crate) fn open_connections(&self) -> usize {
        self.connections.load(SeqCst)
    }

    /// An error stands for a dropped connection.
    pub(crate) async fn exchange(
        self: Arc<Self>,
        door: Arc<Door>,
        request: http::Request<Body>,
    ) -> io::Result<Response> {
        let open = door.open.lock().clone();
        tokio::select! {
            biased;
            () = open.cancelled() => Err(io::Error::new(io::ErrorKind::ConnectionRefused, "the embedded kcp is down")),
            response = self.receive(&door, request) => response,
        }
    }

    async fn receive(&self, door: &Door, request: http::Request<Body>) -> io::Result<Response> {
        let (head, body) = request.into_parts();
        let body = match Limited::new(body, MAX_BODY).collect().await {
            Ok(body) => Some(body.to_bytes()),
            Err(error) if error.is::<LengthLimitError>() => None,
            Err(error) => return Err(io::Error::other(error)),
        };
        let too_large = body.is_none();
        let strict = self.world.lock().settings.strict;
        let request = Request::new(head, body.unwrap_or_default(), strict);
        let number = self.log.lock().begin(&door.name, &request);
        let response = match too_large {
            true => refusal(&Error::new(
                413,
                format!("Request entity too large: limit is {MAX_BODY}"),
            )),
            false => self.answer(door, &request).await?,
        };
        self.log.lock().finish(number, response.status().as_u16());
        Ok(response)
    }

    async fn answer(&self, door: &Door, request: &Request) -> io::Result<Response> {
        let dropped = || {
            io::Error::new(
                io::ErrorKind::ConnectionReset,
                "connection reset by an injected fault",
            )
        };
        let effect = self.faults.lock().strike(&door.name, request);
        match &effect {
            Some(Effect::Refuse(error)) => return Ok(refusal(error)),
            Some(Effect::Raw(code, body)) => return Ok(respond(*code, JSON, body.clone())),
            Some(Effect::Disconnect) => return Err(dropped()),
            Some(Effect::Hang) => std::future::pending().await,
            Some(Effect::Delay(delay)) => tokio::time::sleep(*delay).await,
            _ => {}
        }
        let mut reply = self.change(|world| {
            world.serving_request = true;
            dispatch(world, door.shard, request)
        });
        match (effect, &mut reply) {
            (Some(Effect::LoseReply), _) => return Err(dropped()),
            (Some(Effect::Watch(order)), Ok(Reply::Watch(watch))) => watch.obey(order),
            (Some(Effect::CloseWatch), Ok(Reply::Watch(watch))) => {
                watch.obey(Order::Silence);
                watch.obey(Order::Close(0));
            }
            _ => {}
        }
        Ok(self.encode(reply))
    }

    fn encode(&self, reply: Result<Reply>) -> Response {
        match reply {
            Err(error) => refusal(&error),
            Ok(Reply::Text(text)) => respond(200, TEXT, text),
            Ok(Reply::Json {
                code,
                body,
                warnings,
            }) => {
                let mut response = respond(code, JSON, body);
                for warning in warnings.iter().take(MAX_WARNINGS) {
                    if let Ok(value) = HeaderValue::try_from(format!("299 - {warning:?}")) {
                        response.headers_mut().append(WARNING, value);
                    }
                }
                response
            }
            Ok(Reply::Watch(watch)) => {
                let frames = watch.into_stream(self.world.clone()).map_ok(Frame::data);
                respond(200, JSON, "").map(|_| StreamBody::new(frames).boxed_unsync())
            }
        }
    }
}

pub(crate) fn boxed<B>(body: B) -> Body
where
    B: http_body::Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + 'static,
{
    body.map_err(io::Error::other).boxed_unsync()
}

pub(super) fn respond(code: u16, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(boxed(Full::new(body.into())));
    *response.status_mut() =
        StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub(super) fn refusal(error: &Error) -> Response {
    let mut response = match error.plain_text() {
        Some(text) => respond(error.code(), TEXT, format!("{text}\n")),
        None => respond(error.code(), JSON, error.to_status().to_string()),
    };
    if let Some(seconds) = error.retry_after() {
        response.headers_mut().insert(RETRY_AFTER, seconds.into());
    }
    response
}
