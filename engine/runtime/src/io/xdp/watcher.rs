//! The thread that looks next hops up for the shards, and follows the device.

use std::{
    collections::{HashMap, VecDeque},
    io,
    net::IpAddr,
    os::fd::AsFd,
    sync::{Arc, OnceLock},
    thread::{self, JoinHandle},
};

use crossbeam::queue::ArrayQueue;
use ringway_proto::Time;

use super::{
    attachment::Attachment,
    device::Device,
    hops::{Answer, Hop, News, Way},
    packet::{ETHERNET_BYTES, Mac},
    routes::{Change, Changes, Routes},
};
use crate::{
    io::{bell::Bell, clock, mio::Mio},
    limits::xdp::{CHUNK_BYTES, HOP_LIFETIME, HOP_REFRESH, HOPS_MAX, LOOKUPS_MAX},
};

/// What passes between the thread and the shards.
struct Desk {
    bell: Bell,
    questions: ArrayQueue<(usize, Way)>,
    news: Box<[ArrayQueue<News>]>,
    closed: OnceLock<()>,
}

/// Dropping this ends the thread, which takes the program off the device.
pub(super) struct Watcher {
    desk: Arc<Desk>,
    thread: Option<JoinHandle<()>>,
}

impl Watcher {
    pub(super) fn start(device: u32, attachment: Attachment, shards: usize) -> io::Result<Watcher> {
        let desk = Arc::new(Desk {
            bell: Bell::new()?,
            questions: ArrayQueue::new(LOOKUPS_MAX),
            news: (0..shards).map(|_| ArrayQueue::new(LOOKUPS_MAX)).collect(),
            closed: OnceLock::new(),
        });
        // Before the device is read, so that nothing which happens to it is missed.
        let changes = Changes::new()?;
        let mut poll = Mio::new()?;
        poll.wake_on(desk.bell.as_fd())?;
        poll.wake_on(changes.as_fd())?;
        let mut clerk = Clerk {
            desk: desk.clone(),
            routes: Routes::new(device)?,
            device: Device::read(device)?,
            changes,
            attachment,
            in_use: HashMap::new(),
            next_sweep: Time::ZERO,
        };
        clerk.attachment.follow(&clerk.device)?;
        let thread = thread::Builder::new().name("ringway-xdp".into()).spawn(move || {
            if let Err(error) = clerk.run(poll) {
                tracing::error!("AF_XDP is off, and the kernel carries all traffic: {error}");
                clerk.retract();
            }
        })?;
        Ok(Watcher { desk, thread: Some(thread) })
    }

    /// A question that finds no room is asked again later.
    pub(super) fn ask(&self, shard: usize, way: Way) {
        _ = self.desk.questions.push((shard, way));
        self.desk.bell.ring();
    }

    #[inline]
    pub(super) fn news(&self, shard: usize) -> Option<News> {
        let news = &self.desk.news[shard];
        // Unlike `pop`, this needs no fence when the queue is empty.
        if news.is_empty() { None } else { news.pop() }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.desk.closed.get_or_init(|| ());
        self.desk.bell.ring();
        _ = self.thread.take().map(JoinHandle::join);
    }
}

/// The thread's own state.
struct Clerk {
    desk: Arc<Desk>,
    device: Device,
    routes: Routes,
    changes: Changes,
    attachment: Attachment,
    /// The neighbours that shards may be sending to, and until when.
    in_use: HashMap<IpAddr, (Mac, Time)>,
    next_sweep: Time,
}

impl Clerk {
    fn run(&mut self, mut poll: Mio) -> io::Result<()> {
        let desk = self.desk.clone();
        while desk.closed.get().is_none() {
            self.follow_changes()?;
            for (shard, way) in (0..LOOKUPS_MAX).map_while(|_| desk.questions.pop()) {
                let now = clock::now();
                _ = desk.news[shard].push(News::Answer(way, self.look_up(now, way), now));
            }
            let has_work = || !desk.questions.is_empty() || desk.closed.get().is_some();
            poll.poll(desk.bell.sleeper.may_sleep(has_work), &mut VecDeque::new())?;
            desk.bell.sleeper.awake();
        }
        Ok(())
    }

    fn follow_changes(&mut self) -> io::Result<()> {
        let (now, mut is_outdated, mut is_device_in_doubt) = (clock::now(), false, false);
        self.changes.drain(self.device.index, |change| match change {
            Change::Neighbour(ip, mac) => {
                let used = self.in_use.get(&ip).filter(|(_, until)| now < *until);
                is_outdated |= used.is_some_and(|&(used, _)| Some(used) != mac);
            }
            Change::Other => is_device_in_doubt = true,
        });
        if is_outdated || is_device_in_doubt {
            self.retract();
        }
        if is_device_in_doubt {
            self.device = Device::read(self.device.index)?;
            self.attachment.follow(&self.device)?;
        }
        Ok(())
    }

    /// Has the shards forget every answer.
    fn retract(&mut self) {
        self.in_use.clear();
        // Whatever this pushes out of a full queue, it also makes void.
        self.desk.news.iter().for_each(|news| _ = news.force_push(News::Changed));
    }

    fn look_up(&mut self, now: Time, way: Way) -> Answer {
        let Some(route) = self.routes.route(way.to, way.from) else { return Answer::Elsewhere };
        let neighbour = self.routes.neighbour(route.neighbour);
        // The kernel checks only neighbours that it sends to, so a stale one's traffic is its own.
        let Some(neighbour) = neighbour.filter(|it| !it.is_stale && self.device.is_running) else {
            return Answer::NotYet;
        };
        if now >= self.next_sweep {
            self.next_sweep = now + HOP_REFRESH;
            self.in_use.retain(|_, (_, until)| now < *until);
        }
        if self.in_use.len() >= HOPS_MAX && !self.in_use.contains_key(&route.neighbour) {
            return Answer::Elsewhere;
        }
        let earlier = self.in_use.insert(route.neighbour, (neighbour.mac, now + HOP_LIFETIME));
        // This look has overtaken the notice, which will now seem to say nothing new.
        if earlier.is_some_and(|(mac, _)| mac != neighbour.mac) {
            self.retract();
        }
        let mtu = route.mtu.unwrap_or(usize::MAX).min(self.device.mtu);
        Answer::Direct(Hop {
            macs: [neighbour.mac, self.device.mac],
            source: route.source,
            mtu: mtu.min(CHUNK_BYTES - ETHERNET_BYTES) as u16,
        })
    }
}
