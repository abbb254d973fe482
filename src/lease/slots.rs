//! Which slot a cluster is in, and which member should hold each slot.

use crate::model::ClusterName;
use std::{cmp::Reverse, collections::BTreeMap, iter};

/// FNV-1a (64 bits) of the name, its halves XORed, modulo `slots`. Releases that run side by side
/// must agree on this, so it never changes.
pub(super) fn slot_of(cluster: &ClusterName, slots: usize) -> usize {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    let hash = cluster.as_str().bytes().fold(0xcbf2_9ce4_8422_2325, step);
    ((hash >> 32) as u32 ^ hash as u32) as usize % slots
}

/// For each slot, the member that should hold it: shares differ by at most one, and as few slots
/// as possible leave their `holders`. Members that see the same Leases get the same answer.
pub(super) fn assign<'a>(holders: &[Option<&'a str>], members: &[&'a str]) -> Vec<Option<&'a str>> {
    let held = |member| holders.iter().filter(|by| **by == Some(member)).count();
    let mut ranked = members.to_vec();
    ranked.sort_by_cached_key(|member| (Reverse(held(*member)), *member));
    ranked.dedup();
    let (slots, count) = (holders.len(), ranked.len());
    let quota = |rank| slots / count + usize::from(rank < slots % count);
    let ranks = ranked.into_iter().enumerate();
    let mut room: BTreeMap<_, _> = ranks.map(|(rank, member)| (member, quota(rank))).collect();

    let mut stays = |holder: &&'a str| {
        let left = room.get_mut(holder).filter(|left| **left > 0);
        left.map(|left| *left -= 1).is_some()
    };
    let kept: Vec<_> = holders.iter().map(|by| by.filter(&mut stays)).collect();
    let mut takers = room
        .into_iter()
        .flat_map(|(member, left)| iter::repeat_n(member, left));
    kept.into_iter()
        .map(|holder| holder.or_else(|| takers.next()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_even_and_moves_are_few() {
        let names = ["a", "b", "c", "d", "e", "f", "g"];
        let mut random = fastrand::Rng::with_seed(4);
        for slots in [1, 2, 5, 16, 33] {
            let (mut members, mut holders) = (vec![], vec![None; slots]);
            for _ in 0..200 {
                let name = names[random.usize(..names.len())];
                if members.contains(&name) {
                    members.retain(|member| *member != name);
                } else {
                    members.push(name);
                }
                let next = assign(&holders, &members);
                for member in &members {
                    let share = next.iter().filter(|by| **by == Some(*member)).count();
                    let even = slots / members.len()..=slots.div_ceil(members.len());
                    assert!(even.contains(&share), "{next:?}");
                }
                for (from, to) in holders.iter().zip(&next).filter(|(from, to)| from != to) {
                    assert!(*from == Some(name) || *to == Some(name), "{next:?}");
                }
                assert_eq!(next.contains(&None), members.is_empty());
                assert_eq!(assign(&next, &members), next);
                holders = next;
            }
        }
    }
}
