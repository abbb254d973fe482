//! One HTTP/2 connection: its streams, and the pings that show whether it lives.

use super::{NotSent, socket::Traffic};
use crate::{
    model::BoxError,
    wire::transport::{response::Body, tls::Io},
};
use bytes::Bytes;
use h2::{Ping, PingPong, Reason, RecvStream, client::SendRequest};
use http_body::Frame;
use std::{
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};
use tokio::time::{sleep, timeout};

/// Beyond this, or the server's own limit, another connection is opened.
const MAX_STREAMS: u32 = 250;
/// How much of one reply may wait unread. The connection's window is that of all its streams
/// together, so that no reader can stall another.
const STREAM_WINDOW: u32 = 2 << 20;
const PING_INTERVAL: Duration = Duration::from_secs(5);
/// A connection is dead if nothing at all arrives for this long after a ping.
const PING_TIMEOUT: Duration = Duration::from_secs(10);

/// The connection closes when this and all its streams have been dropped.
pub(super) struct Link {
    sender: SendRequest<Bytes>,
    traffic: Arc<Traffic>,
    /// Each open stream holds a clone.
    streams: Arc<()>,
}

/// Room for one request.
pub(super) struct Stream {
    sender: SendRequest<Bytes>,
    traffic: Arc<Traffic>,
    place: Arc<()>,
}

struct Reply {
    stream: RecvStream,
    _place: Arc<()>,
}

impl Link {
    pub(super) async fn open(io: Box<dyn Io>, traffic: Arc<Traffic>) -> Result<Self, BoxError> {
        let (sender, mut connection) = h2::client::Builder::new()
            .enable_push(false)
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS)
            .handshake(io)
            .await?;
        let mut pings = connection.ping_pong().ok_or("cannot ping the server")?;
        // The server's settings, with its limit on streams, come before its first pong.
        tokio::select! {
            pong = pings.ping(Ping::opaque()) => { pong?; }
            closed = &mut connection => {
                closed?;
                return Err("the server closed the connection".into());
            }
        }
        let watched = traffic.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                closed = connection => tracing::debug!(?closed, "an HTTP/2 connection has ended"),
                () = until_dead(pings, &watched) => {
                    tracing::warn!("closing a connection that has answered no ping for {PING_TIMEOUT:?}");
                }
            }
        });
        Ok(Self {
            sender,
            traffic,
            streams: Arc::default(),
        })
    }

    /// False once it has broken, or the server has said to go away.
    pub(super) fn is_usable(&mut self) -> bool {
        let context = &mut Context::from_waker(Waker::noop());
        !matches!(self.sender.poll_ready(context), Poll::Ready(Err(_)))
    }

    /// `None` if it is full.
    pub(super) fn stream(&self) -> Option<Stream> {
        let limit = self.sender.current_max_send_streams();
        let open = Arc::strong_count(&self.streams) - 1;
        (open < limit.min(MAX_STREAMS as usize)).then(|| Stream {
            sender: self.sender.clone(),
            traffic: self.traffic.clone(),
            place: self.streams.clone(),
        })
    }
}

async fn until_dead(mut pings: PingPong, traffic: &Traffic) {
    loop {
        sleep(PING_INTERVAL).await;
        let mut pong = pin!(pings.ping(Ping::opaque()));
        let mut reads = traffic.reads();
        // On a slow link the pong may be queued behind a long list.
        while timeout(PING_TIMEOUT, &mut pong).await.is_err() {
            if std::mem::replace(&mut reads, traffic.reads()) == reads {
                return;
            }
        }
    }
}

impl Stream {
    pub(super) async fn send(
        mut self,
        head: http::Request<()>,
        body: Bytes,
    ) -> Result<http::Response<Body>, BoxError> {
        let sent = self.sender.send_request(head, body.is_empty());
        let (reply, mut upload) = sent.map_err(NotSent::new)?;
        if !body.is_empty() {
            // If the stream has ended already, the reply says why.
            _ = upload.send_data(body, true);
        }
        let mut reply = reply.await.map_err(|error| -> BoxError {
            if was_not_processed(&error) {
                NotSent::new(error).into()
            } else {
                error.into()
            }
        })?;
        reply.extensions_mut().insert(self.traffic);
        Ok(reply.map(|stream| {
            Body::new(Reply {
                stream,
                _place: self.place,
            })
        }))
    }
}

/// The two ways in which a server promises that it has done nothing (RFC 9113, section 8.7).
fn was_not_processed(error: &h2::Error) -> bool {
    let promise = if error.is_go_away() {
        Reason::NO_ERROR
    } else {
        Reason::REFUSED_STREAM
    };
    error.is_remote() && error.reason() == Some(promise)
}

impl http_body::Body for Reply {
    type Data = Bytes;
    type Error = kube::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<kube::Result<Frame<Bytes>>>> {
        Poll::Ready(match ready!(self.stream.poll_data(context)) {
            Some(Ok(data)) => {
                // This fails only for more than was received.
                _ = self.stream.flow_control().release_capacity(data.len());
                Some(Ok(Frame::data(data)))
            }
            // So ends a reply that the server has sent before reading all of the request.
            Some(Err(error)) if error.is_reset() && error.reason() == Some(Reason::NO_ERROR) => {
                None
            }
            Some(Err(error)) => Some(Err(kube::Error::Service(error.into()))),
            None => None,
        })
    }
}
