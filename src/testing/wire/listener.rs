//! The loopback socket in front of a door.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::server::{Door, Server, boxed};

/// Dropping it closes the port and every connection.
pub(crate) struct Listener {
    pub(crate) door: Arc<Door>,
    _accepting: AbortOnDropHandle<()>,
}

/// A free port on 127.0.0.1, and its URL.
pub(crate) fn bind() -> io::Result<(TcpListener, String)> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let url = format!("http://{}", socket.local_addr()?);
    Ok((socket.listen(4096)?, url))
}

impl Listener {
    pub(crate) fn spawn(server: Arc<Server>, door: Door, socket: TcpListener) -> Self {
        let door = Arc::new(door);
        let accepting = tokio::spawn(accept(server, door.clone(), socket));
        Self {
            door,
            _accepting: AbortOnDropHandle::new(accepting),
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.door.open.lock().cancel();
    }
}

async fn accept(server: Arc<Server>, door: Arc<Door>, socket: TcpListener) {
    loop {
        match socket.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(serve(server.clone(), door.clone(), stream))),
            // Most likely out of file descriptors, which only time cures.
            Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

async fn serve(server: Arc<Server>, door: Arc<Door>, stream: TcpStream) {
    let open = door.open.lock().clone();
    // Without it, small watch events wait for the client's delayed acknowledgements.
    let _ = stream.set_nodelay(true);
    let service = service_fn(|request: http::Request<Incoming>| {
        server.clone().exchange(door.clone(), request.map(boxed))
    });
    server.connections.fetch_add(1, SeqCst);
    open.run_until_cancelled(http1::Builder::new().serve_connection(TokioIo::new(stream), service))
        .await;
    server.connections.fetch_sub(1, SeqCst);
}
