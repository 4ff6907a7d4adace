//! Adds the shards' loads up to the node's.

use std::{collections::VecDeque, sync::Arc};

use crate::{
    HotKey, Load, Spot, Time,
    limits::load::{HOT_KEYS_MAX, LOAD_INTERVAL, SHOWN_INTERVALS},
};

pub struct Gauge {
    /// The latest of each shard.
    shards: Vec<Load>,
    next_sum: Time,
    /// What the kernel has dropped since the last sum, of which no shard knows.
    kernel_drops: u64,
    /// The node's last few, without their spots.
    recent: VecDeque<Load>,
}

impl Gauge {
    pub fn new(shards: u8) -> Gauge {
        let shards = vec![Load::default(); shards.into()];
        Gauge { shards, next_sum: Time::ZERO, kernel_drops: 0, recent: VecDeque::new() }
    }

    /// Takes what came with a shard's vitals. About once an interval it returns the node's load.
    pub fn take(&mut self, shard: u8, load: Option<Arc<Load>>) -> Option<Load> {
        let known = &mut self.shards[usize::from(shard)];
        *known = Load::clone(&*load.filter(|load| load.ended > known.ended)?);
        let ended = known.ended;
        if ended < self.next_sum || self.shards.iter().any(|load| load.ended == Time::ZERO) {
            return None;
        }
        let span =
            ended + LOAD_INTERVAL - std::mem::replace(&mut self.next_sum, ended + LOAD_INTERVAL);
        let busy = self.shards.iter().map(|load| load.busy).fold(0.0, f64::max);
        let mut sum = Load { ended, busy, ..weighted_sum(&self.shards, 1.0) };
        sum.dropped += std::mem::take(&mut self.kernel_drops) as f64 / span.as_secs_f64();
        if self.recent.len() == SHOWN_INTERVALS {
            self.recent.pop_front();
        }
        self.recent.push_back(sum.clone());
        let mut spots: Vec<Spot> = self.shards.iter().flat_map(|it| &it.spots).copied().collect();
        spots.sort_by_key(|spot| spot.position);
        Some(Load { spots, ..sum })
    }

    pub fn note_kernel_drops(&mut self, count: u64) {
        self.kernel_drops += count;
    }

    /// The mean of the last few seconds, for people. It has no spots.
    pub fn recent(&self) -> Load {
        weighted_sum(&self.recent, 1.0 / self.recent.len().max(1) as f64)
    }
}

/// All but the spots.
fn weighted_sum<'a>(loads: impl IntoIterator<Item = &'a Load>, weight: f64) -> Load {
    let mut sum = Load::default();
    for load in loads {
        sum.ended = sum.ended.max(load.ended);
        sum.messages += weight * load.messages;
        sum.shed += weight * load.shed;
        sum.dropped += weight * load.dropped;
        sum.queued_bytes += (weight * load.queued_bytes as f64).ceil() as u64;
        sum.open_calls += (weight * load.open_calls as f64).ceil() as u64;
        sum.busy += weight * load.busy;
        sum.work += weight * load.work;
        for hot in &load.hot_keys {
            let known = sum.hot_keys.iter().position(|it| it.spot.position == hot.spot.position);
            let place = known.unwrap_or_else(|| {
                let spot = Spot { position: hot.spot.position, ..Spot::default() };
                sum.hot_keys.push(HotKey { spot, ..*hot });
                sum.hot_keys.len() - 1
            });
            let entry = &mut sum.hot_keys[place];
            entry.spot.work += weight * hot.spot.work;
            entry.spot.messages += weight * hot.spot.messages;
            entry.is_too_hot |= hot.is_too_hot;
        }
    }
    sum.hot_keys.sort_by(|a, b| b.spot.work.total_cmp(&a.spot.work));
    sum.hot_keys.truncate(HOT_KEYS_MAX);
    sum
}
