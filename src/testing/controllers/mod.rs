//! kcp's controllers. They run to completion after every write, so a test never waits for them.

mod cleanup;
pub(crate) mod clusters;
mod crds;

use super::state::builtin::CRDS;
use super::state::world::World;

/// Reacts to every change that has not been seen yet, including those that this causes.
pub(crate) fn settle(world: &mut World) {
    while let Some((shard, (resource, change))) = (world.shards.iter_mut().enumerate())
        .find_map(|(id, shard)| Some((id, shard.store.unseen.pop_front()?)))
    {
        if resource.parts() == CRDS {
            crds::observe(&mut world.shards[shard], &change);
        }
        cleanup::observe(world, shard, &resource, &change);
    }
}
