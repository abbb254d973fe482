//! The running server that all handles share.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::connect;
use crate::testing::controllers::shards;
use crate::testing::error::Result;
use crate::testing::settings::Settings;
use crate::testing::state::world::{ROOT, ShardId};
use crate::testing::wire::listener::{self, Listener};
use crate::testing::wire::server::{Door, Server};

/// Dropping it stops the server.
pub(super) struct Instance {
    pub(super) server: Arc<Server>,
    pub(super) front_proxy_url: String,
    _front_proxy: Listener,
    /// Of every shard that ever was.
    doors: Mutex<HashMap<ShardId, Arc<Door>>>,
    listeners: Mutex<HashMap<ShardId, Listener>>,
}

impl Instance {
    pub(super) fn start(settings: Settings) -> io::Result<Self> {
        let (server, (socket, front_proxy_url)) = (Arc::<Server>::default(), listener::bind()?);
        server.world.lock().settings = settings;
        let door = Door {
            name: "front-proxy".into(),
            shard: None,
            open: Mutex::default(),
        };
        let _front_proxy = Listener::spawn(server.clone(), door, socket);
        let instance = Self {
            server,
            front_proxy_url,
            _front_proxy,
            doors: Mutex::default(),
            listeners: Mutex::default(),
        };
        instance.add_shard(ROOT)?;
        Ok(instance)
    }

    pub(super) fn add_shard(&self, name: &str) -> io::Result<ShardId> {
        let (socket, url) = listener::bind()?;
        let mut doors = self.doors.lock();
        let shard = self
            .server
            .change(|world| shards::add(world, name, &url))
            .map_err(io::Error::other)?;
        let door = Door {
            name: name.into(),
            shard: Some(shard),
            open: Mutex::default(),
        };
        let listener = Listener::spawn(self.server.clone(), door, socket);
        doors.insert(shard, listener.door.clone());
        self.listeners.lock().insert(shard, listener);
        Ok(shard)
    }

    /// The port stays bound while a shard is down, so that no other test can take it.
    pub(super) fn set_down(&self, shard: ShardId, down: bool) {
        let door = self.door(shard);
        let mut world = self.server.world.lock();
        let state = &mut world.shards[shard];
        if down {
            door.open.lock().cancel();
            state.watchers.cut();
            state.down = true;
        } else if state.down && !state.removed {
            *door.open.lock() = CancellationToken::new();
            state.down = false;
        }
    }

    pub(super) fn remove_shard(&self, shard: ShardId) -> Result<()> {
        self.server.change(|world| shards::remove(world, shard))?;
        self.set_down(shard, true);
        self.listeners.lock().remove(&shard);
        Ok(())
    }

    fn door(&self, shard: ShardId) -> Arc<Door> {
        // A shard that `add_shard` did not finish has no door, and is as good as down.
        let shut = || {
            let door = Door {
                name: String::new(),
                shard: Some(shard),
                open: Mutex::default(),
            };
            door.open.lock().cancel();
            Arc::new(door)
        };
        self.doors.lock().get(&shard).cloned().unwrap_or_else(shut)
    }

    pub(super) fn url(&self, shard: ShardId) -> String {
        self.server.world.lock().shards[shard].url.clone()
    }

    pub(super) fn token(&self, shard: ShardId) -> Option<String> {
        self.server.world.lock().shards[shard].token.clone()
    }

    pub(super) fn config(&self, shard: ShardId, prefix: &str) -> kube::Config {
        connect::config(
            &format!("{}{prefix}", self.url(shard)),
            self.token(shard).as_deref(),
        )
    }

    pub(super) fn client(&self, shard: ShardId, prefix: &str) -> kube::Client {
        connect::client(
            self.server.clone(),
            self.door(shard),
            prefix.into(),
            self.token(shard),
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
