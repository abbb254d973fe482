//! The running server that all handles share.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use super::connect;
use super::controllers::clusters;
use super::state::world::ShardId;
use super::wire::listener::{self, Listener};
use super::wire::server::{Door, Server};

/// Dropping it stops the server.
#[derive(Default)]
pub(super) struct Instance {
    pub(super) server: Arc<Server>,
    doors: Mutex<Vec<Arc<Door>>>,
    listeners: Mutex<HashMap<ShardId, Listener>>,
}

impl Instance {
    pub(super) fn add_shard(&self, name: &str) -> io::Result<ShardId> {
        let (socket, url) = listener::bind()?;
        let mut doors = self.doors.lock();
        let shard = self
            .server
            .change(|world| clusters::add_shard(world, name, &url))
            .map_err(io::Error::other)?;
        let door = Door {
            name: name.into(),
            shard,
            open: Mutex::default(),
        };
        let listener = Listener::spawn(self.server.clone(), door, socket);
        doors.push(listener.door.clone());
        self.listeners.lock().insert(shard, listener);
        Ok(shard)
    }

    pub(super) fn url(&self, shard: ShardId) -> String {
        self.server.world.lock().shards[shard].url.clone()
    }

    pub(super) fn config(&self, shard: ShardId, prefix: &str) -> kube::Config {
        connect::config(&format!("{}{prefix}", self.url(shard)), None)
    }

    pub(super) fn client(&self, shard: ShardId, prefix: &str) -> kube::Client {
        connect::client(
            self.server.clone(),
            self.doors.lock()[shard].clone(),
            prefix.into(),
            None,
        )
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.server
            .world
            .lock()
            .shards
            .iter_mut()
            .for_each(|shard| shard.watchers.cut());
    }
}
