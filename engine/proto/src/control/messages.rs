//! Control messages: which layer each is for, and who may send it.

use std::net::SocketAddr;

use super::{Node, directory::TableDirectory};
use crate::{
    ClusterId, Contact, DropReason, Time,
    control::{
        lease::{
            Roster, RosterNumber, {self},
        },
        ring, tables,
    },
    limits::ring::EVENTS_MAX,
    seal::Layer,
    wire::form::{Form, decode, kinds},
};

/// What the link seals.
#[derive(Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "it is never stored, and a box would cost an allocation"
)]
pub(super) enum Control {
    /// With the sender's roster number, so that whoever is ahead can send the roster.
    Ring(RosterNumber, ring::Message),
    Roster(ClusterId, Roster),
    Lease(ClusterId, lease::Message),
    /// Tables talk only to sessions learnt within the cluster, so these need no cluster ID.
    Table(tables::TableMessage),
    /// Asks whether the receiver has a cluster. It names the address that it went to, since a host
    /// may have several.
    Census(SocketAddr),
    /// The answer from that address.
    CensusAnswer(SocketAddr, bool),
}

kinds! { Fixed:
    Control {
        0 Ring(roster, message), 1 Roster(cluster, roster), 2 Lease(cluster, message),
        3 Table(message), 4 Census(asked), 5 CensusAnswer(asked, has_cluster),
    }
}

impl Node {
    /// Takes a datagram from the control socket.
    pub fn handle_datagram(&mut self, now: Time, from: SocketAddr, datagram: &mut [u8]) {
        if let Ok(Some((from, bytes))) = self.link.handle_datagram(now, from, datagram) {
            let outcome = match decode(&bytes) {
                Some(control) => self.handle_control(now, from, control),
                None => Err(DropReason::Malformed),
            };
            if let Err(reason) = outcome {
                self.link.drops_mut().add(reason, 1);
            }
        }
        self.settle(now);
    }

    fn handle_control(
        &mut self,
        now: Time,
        from: Contact,
        control: Control,
    ) -> Result<(), DropReason> {
        if let Some(trace) = self.trace.as_mut().filter(|trace| trace.len() < EVENTS_MAX) {
            trace.push_back(describe(from, &control));
        }
        let own_cluster = self.cluster();
        match control {
            Control::Ring(roster_number, message) => {
                let (sender, cluster) = (message.from, message.cluster);
                let is_routed = matches!(message.body, ring::Body::Locate(_));
                self.weigh_origin(&message)?;
                let routes = (is_routed && !self.tables.is_whole_ring())
                    .then(|| self.routes.get(&self.tables, &self.ring));
                let directory = TableDirectory {
                    tables: &self.tables,
                    routes,
                    budget: self.config.tables.budget,
                };
                self.ring.handle(now, message, &directory)?;
                let roster = self.fence.as_ref().and_then(|fence| fence.roster());
                if let (Some(cluster), Some(roster)) =
                    (cluster, roster.filter(|roster| roster.number > roster_number))
                {
                    self.send(
                        now,
                        sender.contact(),
                        &Control::Roster(cluster, roster.clone()),
                        Layer::Lease,
                    );
                }
            }
            Control::Roster(cluster, _) | Control::Lease(cluster, _)
                if Some(cluster) != own_cluster =>
            {
                return Err(DropReason::WrongCluster);
            }
            Control::Roster(_, roster) => {
                self.fence.as_mut().ok_or(DropReason::Malformed)?.adopt(now, roster)
            }
            Control::Lease(_, message) => {
                self.fence.as_mut().ok_or(DropReason::Malformed)?.handle(now, from, message)
            }
            Control::Table(message) => self.tables.handle(now, from, message),
            Control::Census(asked) => {
                let answer = Control::CensusAnswer(asked, own_cluster.is_some());
                self.send(now, from, &answer, Layer::Ring);
            }
            Control::CensusAnswer(asked, has_cluster) => {
                self.founding.census.handle_answer(now, asked, has_cluster);
            }
        }
        Ok(())
    }

    /// Takes what a message shows of the node's own cluster: that others know of it, or that it
    /// should never have been founded.
    fn weigh_origin(&mut self, message: &ring::Message) -> Result<(), DropReason> {
        let Some(own) = self.cluster().filter(|_| message.from.session != self.ring.me().session)
        else {
            return Ok(());
        };
        match (message.cluster, &message.body) {
            (Some(theirs), _) if theirs == own => {
                self.origin.confirm();
                self.rivals.forget(message.from.address);
            }
            // The answer tells a joiner of the cluster.
            (None, ring::Body::Locate(_)) => self.origin.confirm(),
            (Some(_), ring::Body::Seek { founder }) if *founder == self.config.name => {
                self.origin.handle_call(message.from.address);
            }
            _ => {}
        }
        // Nobody may join a cluster that is being wound up.
        self.origin.caller().map_or(Ok(()), |_| Err(DropReason::WrongCluster))
    }

    fn send(&mut self, now: Time, to: Contact, control: &Control, layer: Layer) {
        self.encoded.clear();
        control.put(&mut self.encoded);
        self.link.send(now, to, &self.encoded, layer);
    }

    /// Seals what the layers have to say. Leases go first, so that a release reaches the
    /// arbiters ahead of the claim that the hand-over sets off.
    pub(super) fn flush(&mut self, now: Time) {
        while let Some((cluster, (to, message))) =
            self.cluster().zip(self.fence.as_mut().and_then(|fence| fence.poll_transmit()))
        {
            self.send(now, to, &Control::Lease(cluster, message), Layer::Lease);
        }
        while let Some((to, message)) = self.ring.poll_transmit() {
            let roster_number =
                self.fence.as_ref().map(|fence| fence.roster_number()).unwrap_or_default();
            self.send(now, to, &Control::Ring(roster_number, message), Layer::Ring);
        }
        while let Some((to, message)) = self.tables.poll_transmit() {
            self.send(now, to, &Control::Table(message), Layer::Table);
        }
        while let Some(address) = self.founding.census.poll_question() {
            self.send(now, address.into(), &Control::Census(address), Layer::Ring);
        }
    }
}

fn describe(from: Contact, control: &Control) -> String {
    match control {
        Control::Ring(_, ring::Message { name, range, path, body, .. }) => {
            let detour =
                if *path == ring::Path::Direct { String::new() } else { format!(" {path:?}") };
            let range = range.map_or("outside".into(), |range| format!("{range:?}"));
            format!("{body} from {name} [{range}]{detour}")
        }
        Control::Roster(_, roster) => format!("{roster:?} from {}", from.address),
        Control::Lease(_, message) => format!("{message:?} from {}", from.address),
        Control::Table(message) => format!("{message:?} from {}", from.address),
        Control::Census(_) | Control::CensusAnswer(..) => {
            format!("{control:?} from {}", from.address)
        }
    }
}
