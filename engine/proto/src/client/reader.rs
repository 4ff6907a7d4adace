//! Takes each frame from a node to the part of the client that it concerns.

use std::net::SocketAddr;

use super::{Listener, guide::News, links::LinkId, packer::Packer, porter::Porter};
use crate::{
    DropReason, Endpoint, Session, Time,
    flow::Packet,
    wire::{
        client::{self, Failure, Notice},
        flow::{Page, Signal},
        frame::{Fields, Frame, kind},
    },
};

/// A client for the length of one datagram.
pub(super) struct Reader<'a, T, L> {
    pub now: Time,
    pub porter: &'a mut Porter<T>,
    pub packer: &'a mut Packer,
    pub listener: &'a mut L,
}

impl<T, L: Listener<T>> Reader<'_, T, L> {
    /// Takes what has come `from` an address, and from a shard if it was sealed.
    #[inline]
    pub fn read(&mut self, from: (SocketAddr, Option<Endpoint>), body: &[u8]) {
        let Ok(frames) = client::frames(body, client::FROM_NODE) else { return };
        for frame in frames.map_while(Result::ok) {
            // What cannot be read is skipped, like a kind from a later release.
            _ = match Signal::is_from_shard(frame.kind) {
                true => self.take_signal(frame),
                false => self.take_notice(from, frame),
            };
        }
    }

    #[cold]
    fn take_notice(
        &mut self,
        (from, sealer): (SocketAddr, Option<Endpoint>),
        frame: Frame,
    ) -> Result<(), DropReason> {
        match (frame.kind, sealer) {
            (kind::ROUTES, _) => self.take_routes(Page::decode(frame)?, None),
            (kind::CLOSING, _) => {
                self.porter.homes.take_closing(Session(Fields(frame.body).u64()?))
            }
            (kind::CHALLENGE, Some(shard)) => {
                let is_data_port = frame.small == 1;
                if self.packer.take_challenge(shard, is_data_port, Fields(frame.body).u64()?) {
                    self.ask_again(from, shard, is_data_port);
                }
            }
            _ => {
                if let Notice::Info(info) = Notice::decode(frame)?
                    && self.porter.homes.take_info(from, info)
                {
                    self.follow_home();
                }
            }
        }
        Ok(())
    }

    /// Repeats the questions that `shard` has dropped for want of a proof.
    fn ask_again(&mut self, from: SocketAddr, shard: Endpoint, is_data_port: bool) {
        let Porter { homes, links, guide, .. } = &mut *self.porter;
        homes.ask_for_info(from, shard.session, self.packer);
        guide.hurry();
        for id in if is_data_port { links.find(shard).into_iter().collect() } else { links.ids() } {
            if links[id].stream.backlog() > 0 || links[id].stream.silence(self.now).1 > 0 {
                links.rouse(id).take_challenge(self.now, is_data_port);
            }
        }
        self.porter.rethink();
    }

    fn follow_home(&mut self) {
        let home = self.porter.homes.home().map(|home| home.session);
        for id in self.porter.links.ids() {
            let link = &mut self.porter.links[id];
            link.change_home();
            if link.duties.is_attached && Some(link.shard().session) != home {
                self.porter.close_link(id, self.listener);
            } else if link.duties.listens || link.stream.silence(self.now).1 > 0 {
                self.porter.links.rouse(id).stream.ask(self.now);
            }
        }
        self.porter.guide.hurry();
        self.porter.rethink();
    }

    /// Takes the answer to a question, or a hint that has come in the flow of a `hinter`.
    #[cold]
    fn take_routes(&mut self, page: Page, hinter: Option<Session>) {
        if self.porter.is_foreign(page.cluster) {
            return self.porter.fail_parked(&Failure::WrongCluster.into(), self.listener);
        }
        let (ring, mut news) = (&mut self.porter.ring, News::None);
        for (index, (range, owner)) in page.routes().enumerate() {
            if ring.learn(range, owner, false) {
                news = News::Discovery;
            }
            let is_overruled = index == 0 && ring.learn(range, owner, true);
            let is_confined = hinter == Some(owner.session) && ring.confine(owner.session, range);
            if is_overruled || is_confined {
                news = news.max(News::Correction);
            }
        }
        if news != News::None {
            self.porter.follow_ring();
        }
        if hinter.is_none() {
            self.porter.guide.take_answer(self.now, news);
        }
        if page.is_unattended {
            self.porter.fail_parked(&Failure::NoHandler.into(), self.listener);
        }
    }

    #[inline]
    fn take_signal(&mut self, frame: Frame) -> Result<(), DropReason> {
        let (shard, signal) = Signal::decode(frame)?;
        let id = self.porter.links.find(shard).ok_or(DropReason::NoFlow)?;
        let link = self.porter.links.rouse(id);
        match signal {
            Signal::Down(ticket, packet) if link.has_ticket(ticket) => {
                return self.take_packet(id, &packet);
            }
            Signal::Reset(ticket) if link.has_ticket(ticket) => {
                self.porter.close_link(id, self.listener)
            }
            Signal::Opened { nonce, ticket, datagram_bytes, name } => {
                link.take_grant(nonce, ticket, datagram_bytes, name);
            }
            Signal::Pong(way) => link.take_pong(self.now, way),
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn take_packet(&mut self, id: LinkId, packet: &Packet) -> Result<(), DropReason> {
        let is_home_open = self.porter.homes.is_open();
        let (now, link) = (self.now, &mut self.porter.links[id]);
        let was_usable = link.is_usable(now, is_home_open);
        link.receive(now, packet)?;
        let (shard, mut inbox) = (link.shard(), std::mem::take(&mut link.stream.inbox));
        if link.is_usable(now, is_home_open) && !was_usable {
            self.porter.rethink();
        }
        loop {
            match inbox.next_frame() {
                Ok(Some(frame)) => _ = self.take_from_flow((id, shard), frame),
                Ok(None) => break self.porter.links[id].stream.inbox = inbox,
                Err(_) => break self.porter.close_link(id, self.listener),
            }
        }
        Ok(())
    }

    #[inline]
    fn take_from_flow(
        &mut self,
        (link, shard): (LinkId, Endpoint),
        frame: Frame,
    ) -> Result<(), DropReason> {
        match frame.kind {
            kind::REPLY | kind::FAILED => match Notice::decode(frame)? {
                Notice::Reply(reply) => self.porter.take_reply(link, reply, self.listener),
                Notice::Failed { id, failure } => {
                    self.porter.take_failure(self.now, (link, id), failure, self.listener);
                }
                _ => {}
            },
            kind::ROUTES => self.take_routes(Page::decode(frame)?, Some(shard.session)),
            kind::PUSHED => {
                let (key, payload) = split_push(frame.body).ok_or(DropReason::Malformed)?;
                self.listener.pushed(key, payload);
            }
            _ => self.listener.noticed(shard.shard, frame),
        }
        Ok(())
    }
}

/// The key and the message in the payload of a push.
pub(super) fn split_push(payload: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&key_bytes, rest) = payload.split_first()?;
    rest.split_at_checked(key_bytes.into())
}
