//! What a full cluster costs its arbiters.
//!
//! `cargo run --release -p ringway-sim --example arbiter [NODES]`
//!
//! Five whole control planes have the seats. Every other node is a real lease machine behind a real
//! link, so all that the seats get is sealed. Only the CPU time inside the seats is counted, and the
//! kernel's part is not in it. Then one seat dies, and no lease may lapse.

use std::{cmp::Reverse, collections::BinaryHeap, env, net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use nix::time::ClockId;
use ringway_proto::{
    ClusterId, Consistency, Id, Incarnation, Range, Time,
    control::{
        ControlMessage, Node, NodeConfig,
        lease::{Fence, FenceMessage, Identity, Seating},
    },
    limits::{DATAGRAM_BYTES_DEFAULT, lease::HOLDERS_MAX},
    seal::{Link, LinkConfig, Versions},
    wire::form::decode,
};
use ringway_sim::world::keyring;

const SEATS: usize = 5;
/// How long a datagram takes.
const TICK: Duration = Duration::from_micros(250);
const SPAN: Duration = Duration::from_secs(4);

fn address(node: usize) -> SocketAddr {
    (std::net::Ipv4Addr::from_bits(10 << 24 | node as u32), 7420).into()
}

fn incarnation(node: usize) -> Incarnation {
    Incarnation(fastrand::Rng::with_seed(node as u64).u128(..))
}

fn cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Into::into)
}

/// Datagrams with their senders.
type Inbox = Vec<(usize, Vec<u8>)>;

struct Seat {
    node: Node,
    inbox: Inbox,
    wake_at: Time,
    busy: Duration,
    datagrams: usize,
}

struct Holder {
    fence: Fence,
    link: Link,
    wake_at: Time,
    serves: bool,
}

#[derive(Default)]
struct Cluster {
    now: Time,
    seats: Vec<Seat>,
    holders: Vec<Holder>,
    timers: BinaryHeap<Reverse<(Time, usize)>>,
    /// Sender, receiver and bytes.
    sent: Vec<(usize, SocketAddr, Vec<u8>)>,
    id: Option<ClusterId>,
    lapses: usize,
}

impl Cluster {
    fn add_seat(&mut self) -> Result<()> {
        let index = self.seats.len();
        let config = NodeConfig {
            weight: 1,
            cluster_name: "ringway".parse()?,
            name: format!("n{index}").parse()?,
            address: address(index),
            shards: 1,
            // They want no keys, which leaves all to the others.
            has_handler: false,
            init: (index == 0).then_some(Consistency::Exclusive),
            seating: Seating::default(),
            keys: keyring(&[0]),
            cipher: Default::default(),
            datagram_bytes: DATAGRAM_BYTES_DEFAULT,
            versions: Versions::CURRENT,
            tables: Default::default(),
            incarnation: incarnation(index),
            seed: index as u64,
        };
        let mut node = Node::new(self.now, config, None, None)?;
        node.set_seeds(self.now, vec![address(0)]);
        let (inbox, wake_at, busy, datagrams) = Default::default();
        self.seats.push(Seat { node, inbox, wake_at, busy, datagrams });
        Ok(())
    }

    fn add_holder(&mut self) -> Result<()> {
        let index = self.holders.len();
        let incarnation = incarnation(SEATS + index);
        let seating = Seating { is_willing: false, ..Seating::default() };
        let name = format!("node-{index}").parse()?;
        let me = Identity { incarnation, address: address(SEATS + index), name, seating };
        let link = Link::new(LinkConfig {
            session: incarnation.session(),
            port: me.address.port(),
            cluster_name: "ringway".parse()?,
            keys: keyring(&[0]),
            datagram_bytes: DATAGRAM_BYTES_DEFAULT,
            versions: Versions::CURRENT,
        });
        let mut fence = Fence::new(self.now, me, None, index as u64);
        let roster = self.seats[0].node.fence().and_then(Fence::roster).context("no roster")?;
        fence.adopt(self.now, roster.clone());
        let [start, end] = [index, index + 1].map(|it| Id::from_prefix((it as u64) << 47));
        fence.set_intent(self.now, Range::new(start, end));
        self.holders.push(Holder { fence, link, wake_at: Time::NEVER, serves: false });
        self.drive_holder(index, None);
        Ok(())
    }

    fn drive_holder(&mut self, index: usize, arrival: Option<(usize, Vec<u8>)>) {
        let (now, Holder { fence, link, wake_at, serves }) = (self.now, &mut self.holders[index]);
        if let Some((from, mut datagram)) = arrival
            && let Ok(Some((from, bytes))) = link.handle_datagram(now, address(from), &mut datagram)
        {
            match decode(&bytes) {
                Some(ControlMessage::Lease(_, it)) => {
                    fence.handle(now, from, FenceMessage::Lease(it))
                }
                Some(ControlMessage::Renewal(roster, it)) => {
                    fence.handle(now, from, FenceMessage::Renewal(roster, it));
                }
                _ => {}
            }
        }
        fence.handle_timeout(now);
        link.handle_timeout(now);
        while let Some((cluster, (to, message))) = self.id.zip(fence.poll_transmit()) {
            ControlMessage::of_fence(cluster, message).send(now, to, link);
        }
        while let Some(transmit) = link.poll_transmit() {
            self.sent.push((SEATS + index, transmit.to, transmit.datagram));
        }
        let served_before = std::mem::replace(serves, !fence.served().is_empty());
        self.lapses += usize::from(served_before && !*serves);
        let due = fence.poll_timeout().min(link.poll_timeout());
        if std::mem::replace(wake_at, due) != due {
            self.timers.push(Reverse((due, index)));
        }
    }

    fn drive_seat(&mut self, index: usize) {
        let (now, seat) = (self.now, &mut self.seats[index]);
        if seat.inbox.is_empty() && now < seat.wake_at {
            return;
        }
        let start = cpu_time();
        seat.datagrams += seat.inbox.len();
        for (from, mut datagram) in seat.inbox.drain(..) {
            seat.node.handle_datagram(now, address(from), &mut datagram);
        }
        seat.node.handle_timeout(now);
        let actions = seat.node.ready_without_shards(now);
        seat.wake_at = actions.wake_at;
        if actions.state.is_some() {
            seat.node.handle_stored(now, true);
            seat.wake_at = now;
        }
        seat.busy += cpu_time() - start;
        seat.datagrams += actions.transmits.len();
        self.sent.extend(actions.transmits.into_iter().map(|it| (index, it.to, it.datagram)));
    }

    fn run(&mut self, span: Duration) {
        for _ in 0..span.as_micros() / TICK.as_micros() {
            self.now = self.now + TICK;
            for (from, to, datagram) in std::mem::take(&mut self.sent) {
                let std::net::IpAddr::V4(ip) = to.ip() else { continue };
                match (ip.to_bits() & 0xff_ffff) as usize {
                    to @ SEATS.. => self.drive_holder(to - SEATS, Some((from, datagram))),
                    to if to < self.seats.len() => self.seats[to].inbox.push((from, datagram)),
                    _ => {}
                }
            }
            while let Some(&Reverse((due, index))) =
                self.timers.peek().filter(|it| it.0.0 <= self.now)
            {
                self.timers.pop();
                if self.holders[index].wake_at == due {
                    self.drive_holder(index, None);
                }
            }
            (0..self.seats.len()).for_each(|index| self.drive_seat(index));
        }
    }

    /// Prints what the busiest seat spends over a while, and returns that as a share of one core.
    fn measure(&mut self, what: &str) -> Result<f64> {
        self.seats.iter_mut().for_each(|seat| (seat.busy, seat.datagrams) = Default::default());
        self.run(SPAN);
        let busiest = self.seats.iter().max_by_key(|seat| seat.busy).context("no seats")?;
        let (share, rate) =
            (busiest.busy.div_duration_f64(SPAN), busiest.datagrams as u64 / SPAN.as_secs());
        println!(
            "{what}: {share:.3} of a core, {rate} datagrams a second in and out, {} lapses",
            self.lapses
        );
        ensure!(
            self.lapses == 0 && self.holders.iter().all(|it| it.serves),
            "not every node serves"
        );
        Ok(share)
    }
}

fn main() -> Result<()> {
    let nodes = env::args().nth(1).map_or(Ok(HOLDERS_MAX), |text| text.parse())?;
    ensure!((SEATS..=HOLDERS_MAX).contains(&nodes), "give from {SEATS} to {HOLDERS_MAX} nodes");
    let mut cluster = Cluster::default();
    (0..SEATS).try_for_each(|_| cluster.add_seat())?;
    cluster.run(Duration::from_secs(10));
    let status = cluster.seats[0].node.status(cluster.now);
    ensure!(status.arbiters.len() == SEATS, "the seats are not filled");
    cluster.id = status.cluster.map(|(id, _)| id);
    for index in SEATS..nodes {
        cluster.add_holder()?;
        cluster.run(TICK * u32::from(index % 8 == 0));
    }
    cluster.run(Duration::from_secs(1));
    let share = cluster.measure(&format!("{nodes} nodes"))?;
    cluster.seats.pop();
    cluster.measure("as one seat dies")?;
    ensure!(share <= 0.5, "an arbiter needs more than half a core");
    Ok(())
}
