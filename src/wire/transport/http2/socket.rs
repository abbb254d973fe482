//! The TCP socket under an HTTP/2 connection, which can gather small writes of the server.
//!
//! A server sends a streaming list object by object, and being woken for each costs more than
//! decoding it. So during such a list, a socket that has been read empty rests for a moment.

use std::{
    io, mem, net,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Sleep, sleep},
};

/// The most that a rest delays the other replies on the connection.
const REST: Duration = Duration::from_millis(5);

/// What a socket shares with those who use it.
#[derive(Default)]
pub(crate) struct Traffic {
    reads: AtomicUsize,
    gatherings: AtomicUsize,
}

/// While it lives, its socket favours CPU over latency.
pub(crate) struct Gathering(Arc<Traffic>);

impl Traffic {
    /// Changes whenever something arrives.
    pub(super) fn reads(&self) -> usize {
        self.reads.load(Relaxed)
    }

    pub(crate) fn gather(self: &Arc<Self>) -> Gathering {
        self.gatherings.fetch_add(1, Relaxed);
        Gathering(self.clone())
    }
}

impl Drop for Gathering {
    fn drop(&mut self) {
        self.0.gatherings.fetch_sub(1, Relaxed);
    }
}

pub(super) struct Socket {
    state: State,
    traffic: Arc<Traffic>,
    has_read: bool,
}

enum State {
    Awake(TcpStream),
    /// Taken off the runtime's reactor, whose thread would else wake for each packet.
    Resting(net::TcpStream, Pin<Box<Sleep>>),
    Broken,
}

impl Socket {
    pub(super) fn new(stream: TcpStream, traffic: Arc<Traffic>) -> Self {
        Self {
            state: State::Awake(stream),
            traffic,
            has_read: false,
        }
    }

    fn awake(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        if !matches!(self.state, State::Awake(_))
            && let State::Resting(stream, _) = mem::replace(&mut self.state, State::Broken)
        {
            self.state = State::Awake(TcpStream::from_std(stream)?);
        }
        match &mut self.state {
            State::Awake(stream) => Ok(Pin::new(stream)),
            _ => Err(io::ErrorKind::NotConnected.into()),
        }
    }

    /// A write ends a rest, and with it the timer that the reader waits for.
    fn for_writing(&mut self, context: &Context<'_>) -> io::Result<Pin<&mut TcpStream>> {
        if matches!(self.state, State::Resting(..)) {
            context.waker().wake_by_ref();
        }
        self.awake()
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            if let State::Resting(_, rest) = &mut self.state {
                ready!(rest.as_mut().poll(context));
            }
            let read = self.awake()?.poll_read(context, buffer);
            let had_read = mem::replace(&mut self.has_read, read.is_ready());
            if read.is_ready() {
                self.traffic.reads.fetch_add(1, Relaxed);
            }
            if read.is_ready() || !had_read || self.traffic.gatherings.load(Relaxed) == 0 {
                return read;
            }
            if let State::Awake(stream) = mem::replace(&mut self.state, State::Broken) {
                self.state = State::Resting(stream.into_std()?, Box::pin(sleep(REST)));
            }
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.for_writing(context)?.poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.for_writing(context)?
            .poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.for_writing(context)?.poll_shutdown(context)
    }
}
