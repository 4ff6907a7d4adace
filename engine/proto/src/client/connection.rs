//! A client's way into a cluster: calls and datagrams in; answers and datagrams out.

use std::{net::SocketAddr, task::Poll};

use super::{
    Call, CallError, CallKind, Home, Listener, Sending, check_size,
    guide::News,
    homes::Homes,
    links::LinkId,
    packer::Packer,
    porter::{Porter, report_leavers},
};
use crate::{
    ClusterId, DropReason, Endpoint, Session, Time,
    flow::Packet,
    limits::{
        client::{CALL_BYTES_MAX, LOCATE_PAUSE_MAX, OWNER_SILENCE},
        flow::FLOW_IDLE,
        shard::CHECK_PATIENCE,
    },
    seal::{Cipher, ClientSeal, FromNode, Keyring},
    support::Secrets,
    wire::{
        client::{self, Failure, Notice},
        flow::{Page, Signal},
        frame::{Fields, Frame, kind},
    },
};

/// What a [`Connection`] starts from.
pub struct ConnectionConfig {
    /// Client ports, which are tried in turn.
    pub addresses: Vec<SocketAddr>,
    /// Seals all traffic.
    pub keys: Option<Keyring>,
    /// What it seals with.
    pub cipher: Cipher,
    /// Refuses any other cluster.
    pub pin: Option<ClusterId>,
    /// Fresh from the system's random generator.
    pub entropy: [u8; 32],
    /// Whether a client with keys goes straight to owners where it can.
    pub is_direct: bool,
}

/// What a [`Connection`] has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    /// Datagrams prepared for sending.
    pub datagrams: u64,
    /// Bytes that were sent again, because they had not arrived.
    pub repaired_bytes: u64,
    /// Sends that had left, and then were refused or never confirmed.
    pub lost_sends: u64,
}

/// Makes calls, each known by a tag of type `T`. It outlives any node, and while it has nothing to
/// do it sends nothing and has no timer.
pub struct Connection<T> {
    porter: Porter<T>,
    packer: Packer,
    pin: Option<ClusterId>,
    is_connecting: bool,
    /// It serves as an application, which belongs to one node.
    is_attached: bool,
    /// Another holder's keys, which wait until the calls made under the present ones have ended.
    next_keys: Option<Keyring>,
    /// Links to give up, found while they were being tended.
    finished: Vec<LinkId>,
    next_sweep: Time,
    /// The latest time given, since a driver's threads may bring theirs out of order.
    now: Time,
    due: Time,
}

impl<T> Connection<T> {
    /// Refuses to talk in the clear to another host.
    pub fn new(config: ConnectionConfig) -> Result<Connection<T>, CallError> {
        let ConnectionConfig { addresses, keys, cipher, pin, entropy, is_direct } = config;
        let exposed = addresses.iter().find(|it| keys.is_none() && !it.ip().is_loopback());
        if let Some(&address) = exposed {
            let why = "a client port that is not on loopback needs the cluster key";
            return Err(CallError::Refused(address, why.into()));
        } else if addresses.is_empty() {
            return Err(CallError::Unreachable(([0; 4], 0).into(), "no address was given".into()));
        }
        let mut secrets = Secrets::new(&entropy, b"client");
        let seal = keys.map(|keys| ClientSeal::new(Session(secrets.draw()), &keys, cipher));
        let homes = Homes::new(addresses, seal.is_some());
        Ok(Connection {
            porter: Porter::new(homes, is_direct && seal.is_some(), pin, secrets),
            packer: Packer::new(seal),
            pin,
            is_connecting: false,
            is_attached: false,
            next_keys: None,
            finished: Vec::new(),
            next_sweep: Time::ZERO,
            now: Time::ZERO,
            due: Time::NEVER,
        })
    }

    /// Has flushes greet until a node has answered, or `deadline` has come. Calls need not wait
    /// for that.
    pub fn poll_connect(&mut self, now: Time, deadline: Time) -> Poll<Result<(), CallError>> {
        let homes = &self.porter.homes;
        let result = match (homes.home(), homes.verdict()) {
            (Some(home), _) if self.is_foreign(home.cluster) => Err(Failure::WrongCluster.into()),
            (Some(_), _) => Ok(()),
            (None, Some(verdict)) => Err(verdict.clone()),
            (None, None) if now >= deadline => Err(homes.trouble().unwrap_or(CallError::Timeout)),
            (None, None) => {
                self.is_connecting = true;
                return Poll::Pending;
            }
        };
        self.is_connecting = false;
        Poll::Ready(result)
    }

    /// Goes on greeting after [`Connection::poll_connect`] has found every port closed, for a
    /// caller that may have started before its node.
    pub fn keep_greeting(&mut self) {
        self.is_connecting = true;
    }

    fn is_foreign(&self, cluster: Option<ClusterId>) -> bool {
        self.pin.zip(cluster).is_some_and(|(pin, cluster)| pin != cluster)
    }

    /// The node that last answered a greeting.
    pub fn home(&self) -> Option<&Home> {
        self.porter.homes.home()
    }

    /// Replaces the keys, if the connection is sealed.
    pub fn set_keys(&mut self, keys: &Keyring) {
        let Some(seal) = &mut self.packer.seal else { return };
        self.next_keys = seal.is_renamed_by(keys).then(|| keys.clone());
        if self.next_keys.is_none() {
            seal.set_keys(keys);
        }
        self.porter.homes.doubt();
    }

    /// Replaces the client ports.
    pub fn set_addresses(&mut self, addresses: Vec<SocketAddr>) {
        self.porter.homes.set_addresses(addresses);
    }

    /// Whether no client port answers, so that their names should be resolved again.
    pub fn take_wish_to_resolve(&mut self) -> bool {
        self.porter.homes.take_wish_to_resolve()
    }

    /// Whether [`Connection::submit`] takes another call.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.porter.calls.has_room()
    }

    /// The calls that have not ended, and the sends that have left and are not yet confirmed.
    #[inline]
    pub fn open_calls(&self) -> usize {
        self.porter.open_calls()
    }

    /// Starts a call, which leaves with the next flush. It allocates nothing once it is warm.
    #[inline]
    pub fn submit(&mut self, now: Time, call: Call<'_>, tag: T) -> Result<(), (T, CallError)> {
        let Call { key, payload, timeout, .. } = call;
        let (kind, checked) = match call.kind {
            CallKind::Request => (kind::REQUEST, payload),
            CallKind::Send => (kind::POST, payload),
            CallKind::Broadcast => (kind::BROADCAST, payload),
            CallKind::Push => (kind::PUSH, split_push(payload).map_or(payload, |push| push.1)),
        };
        let room = if self.has_room() { Ok(()) } else { Err(Failure::Busy) };
        if let Err(failure) = check_size(key, checked).and(room) {
            return Err((tag, failure.into()));
        }
        self.now = self.now.max(now);
        let id = self.porter.calls.add((self.now, timeout), kind, (key, payload), Some(tag));
        self.porter.start(self.now, id);
        Ok(())
    }

    /// Has pushes come from now on, and gives handlers a handle for them with each call.
    pub fn listen(&mut self) {
        self.porter.listen(self.now);
    }

    /// Sends an application's frame to one shard of the home. Those for a node that has restarted
    /// are lost, and so are all while none has answered.
    pub fn tell(&mut self, now: Time, shard: u8, frame: Frame<'_>) {
        (self.is_attached, self.now) = (true, self.now.max(now));
        let Some(gate) = self.porter.homes.gate(shard) else { return };
        let Some(link) = self.porter.open_link(self.now, gate.shard, None) else { return };
        let link = self.porter.links.rouse(link);
        link.attach();
        if link.stream.backlog() < CALL_BYTES_MAX {
            link.stream.write(frame.kind, frame.small, &[frame.body]);
        }
    }

    /// Takes one datagram.
    #[inline]
    pub fn receive(
        &mut self,
        now: Time,
        from: SocketAddr,
        datagram: &mut [u8],
        listener: &mut impl Listener<T>,
    ) {
        self.now = self.now.max(now);
        let (sealer, body) = match self.packer.seal.as_mut().map(|seal| seal.open(datagram)) {
            Some(Ok(FromNode::Body(sealer, body))) => (Some(sealer), body),
            Some(Ok(other)) => return self.take_handshake(from, other, listener),
            None if self.porter.homes.has(from) => (None, datagram),
            _ => return,
        };
        let Ok(frames) = client::frames(body, client::FROM_NODE) else { return };
        for frame in frames.map_while(Result::ok) {
            // What cannot be read is skipped, like a kind from a later release.
            _ = match Signal::is_from_shard(frame.kind) {
                true => self.take_signal(frame, listener),
                false => self.take_notice((from, sealer), frame, listener),
            };
        }
    }

    /// The kernel says that a datagram for `to` found nobody. That proves nothing about calls.
    pub fn receive_refusal(&mut self, to: SocketAddr) {
        let why = "nothing listens on that port".into();
        self.porter.homes.take_trouble(to, CallError::Unreachable(to, why));
        self.porter.links.ids().into_iter().for_each(|id| self.porter.links[id].take_refusal(to));
    }

    #[cold]
    fn take_handshake(
        &mut self,
        from: SocketAddr,
        word: FromNode,
        listener: &mut impl Listener<T>,
    ) {
        let homes = &mut self.porter.homes;
        match word {
            FromNode::Welcome => {
                let node = self.packer.seal.as_ref().and_then(ClientSeal::node);
                node.into_iter()
                    .for_each(|node| homes.ask_for_info(from, node.0, &mut self.packer));
            }
            FromNode::HelloAgain if homes.has(from) => homes.doubt(),
            FromNode::Refused(refusal) => {
                homes.take_trouble(from, CallError::Refused(from, refusal.to_string()));
                match homes.verdict().filter(|verdict| !verdict.is_transient()).cloned() {
                    Some(_) if self.next_keys.is_some() => self.rename(listener),
                    Some(verdict) => self.porter.fail_parked(&verdict, listener),
                    None => {}
                }
            }
            _ => {}
        }
    }

    /// Becomes the holder of other keys, whom no flow knows.
    #[cold]
    fn rename(&mut self, listener: &mut impl Listener<T>) {
        if let (Some(seal), Some(keys)) = (&mut self.packer.seal, self.next_keys.take()) {
            seal.set_keys(&keys);
        }
        self.porter.links.ids().into_iter().for_each(|id| self.porter.close_link(id, listener));
        self.porter.homes.doubt();
    }

    #[cold]
    fn take_notice(
        &mut self,
        (from, sealer): (SocketAddr, Option<Endpoint>),
        frame: Frame,
        listener: &mut impl Listener<T>,
    ) -> Result<(), DropReason> {
        match (frame.kind, sealer) {
            (kind::ROUTES, _) => self.take_routes(Page::decode(frame)?, None, listener),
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
                    self.follow_home(listener);
                }
            }
        }
        Ok(())
    }

    /// Repeats the questions that `shard` has dropped for want of a proof.
    fn ask_again(&mut self, from: SocketAddr, shard: Endpoint, is_data_port: bool) {
        let Porter { homes, links, guide, .. } = &mut self.porter;
        homes.ask_for_info(from, shard.session, &mut self.packer);
        guide.hurry();
        for id in if is_data_port { links.find(shard).into_iter().collect() } else { links.ids() } {
            if links[id].stream.backlog() > 0 || links[id].stream.silence(self.now).1 > 0 {
                links.rouse(id).take_challenge(self.now, is_data_port);
            }
        }
        self.porter.rethink();
    }

    fn follow_home(&mut self, listener: &mut impl Listener<T>) {
        let home = self.home().map(|home| home.session);
        for id in self.porter.links.ids() {
            let link = &self.porter.links[id];
            if link.duties.is_attached && Some(link.shard().session) != home {
                self.porter.close_link(id, listener);
            } else if link.stream.silence(self.now).1 > 0 {
                self.porter.links.rouse(id).stream.ask(self.now);
            }
        }
        self.porter.guide.hurry();
        self.porter.rethink();
    }

    /// Takes the answer to a question, or a hint that has come in the flow of a `hinter`.
    #[cold]
    fn take_routes(
        &mut self,
        page: Page,
        hinter: Option<Session>,
        listener: &mut impl Listener<T>,
    ) {
        if self.is_foreign(page.cluster) {
            return self.porter.fail_parked(&Failure::WrongCluster.into(), listener);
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
            self.porter.fail_parked(&Failure::NoHandler.into(), listener);
        }
    }

    #[inline]
    fn take_signal(
        &mut self,
        frame: Frame,
        listener: &mut impl Listener<T>,
    ) -> Result<(), DropReason> {
        let (shard, signal) = Signal::decode(frame)?;
        let id = self.porter.links.find(shard).ok_or(DropReason::NoFlow)?;
        let link = self.porter.links.rouse(id);
        match signal {
            Signal::Down(ticket, packet) if link.has_ticket(ticket) => {
                return self.take_packet(id, &packet, listener);
            }
            Signal::Reset(ticket) if link.has_ticket(ticket) => {
                self.porter.close_link(id, listener)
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
    fn take_packet(
        &mut self,
        id: LinkId,
        packet: &Packet,
        listener: &mut impl Listener<T>,
    ) -> Result<(), DropReason> {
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
                Ok(Some(frame)) => _ = self.take_from_flow((id, shard), frame, listener),
                Ok(None) => break self.porter.links[id].stream.inbox = inbox,
                Err(_) => break self.porter.close_link(id, listener),
            }
        }
        Ok(())
    }

    #[inline]
    fn take_from_flow(
        &mut self,
        (link, shard): (LinkId, Endpoint),
        frame: Frame,
        listener: &mut impl Listener<T>,
    ) -> Result<(), DropReason> {
        match frame.kind {
            kind::REPLY | kind::FAILED => match Notice::decode(frame)? {
                Notice::Reply(reply) => self.porter.take_reply(link, reply, listener),
                Notice::Failed { id, failure } => {
                    self.porter.take_failure(self.now, (link, id), failure, listener);
                }
                _ => {}
            },
            kind::ROUTES => self.take_routes(Page::decode(frame)?, Some(shard.session), listener),
            kind::PUSHED => {
                let (key, payload) = split_push(frame.body).ok_or(DropReason::Malformed)?;
                listener.pushed(key, payload);
            }
            _ => listener.noticed(shard.shard, frame),
        }
        Ok(())
    }

    /// Does what is due, and packs what is ready into [`Connection::sendings`]. Call it after
    /// submits, after reads, and when it is [due](Connection::due).
    #[inline]
    pub fn flush(&mut self, now: Time, listener: &mut impl Listener<T>) {
        self.now = self.now.max(now);
        if self.now >= self.next_sweep {
            self.sweep(listener);
        }
        if self.next_keys.is_some()
            && self.porter.calls.under_way().all(|call| call.head.0 == kind::LISTEN)
        {
            self.rename(listener);
        }
        self.porter.tend(self.now, listener);
        let links_due = self.tend_links(listener);
        while let Some(link) = self.finished.pop() {
            self.porter.close_link(link, listener);
        }
        let manner = (self.porter.is_direct(), self.is_attached);
        let Porter { guide, ring, homes, calls, .. } = &mut self.porter;
        guide.ask(self.now, (ring, homes, &mut self.packer), manner);
        let needs_home = self.is_connecting || self.is_attached || calls.len() > 0;
        let greeting =
            if needs_home { homes.greet(self.now, &mut self.packer) } else { Time::NEVER };
        self.due = links_due.min(greeting).min(self.porter.due());
    }

    #[inline]
    fn tend_links(&mut self, listener: &mut impl Listener<T>) -> Time {
        let (now, look) = (self.now, self.porter.look());
        let Porter { links, homes, calls, guide, ring, .. } = &mut self.porter;
        links.tend(now, look, |id, link, is_wanted| {
            let is_wanted = is_wanted && !link.is_usable(now, homes.is_open());
            let is_needed = is_wanted || link.duties.calls > 0 || link.duties.listens;
            let patience = match (is_needed, link.duties.is_attached) {
                (_, true) => FLOW_IDLE,
                (false, _) => CHECK_PATIENCE,
                _ if !link.is_doubted(now) => FLOW_IDLE,
                _ => ring.key_of(link.shard().session).map_or(OWNER_SILENCE, |key| {
                    guide.want(key, link.shard().shard, ring);
                    2 * FLOW_IDLE
                }),
            };
            if link.silence(now) >= patience {
                self.finished.push(id);
                return Time::NEVER;
            }
            let due = link.tend(now, is_wanted, homes, &mut self.packer);
            report_leavers((id, link), calls, listener);
            if is_needed && link.is_doubted(now) { due.min(now + LOCATE_PAUSE_MAX) } else { due }
        })
    }

    /// Forgets the shards that have forgotten this client by now.
    #[cold]
    fn sweep(&mut self, listener: &mut impl Listener<T>) {
        self.next_sweep = self.now + FLOW_IDLE;
        for id in self.porter.links.ids() {
            let link = &mut self.porter.links[id];
            link.stream.trim();
            if self.now - link.heard() >= 2 * FLOW_IDLE && link.duties.calls == 0 {
                self.porter.close_link(id, listener);
            }
        }
        self.porter.calls.trim();
        self.packer.trim(self.now);
    }

    /// What to send, in order. A send that fails is only a loss.
    #[inline]
    pub fn sendings(&self) -> &[Sending] {
        self.packer.sendings()
    }

    /// Takes the buffers of [`Connection::sendings`] back.
    #[inline]
    pub fn clear_sendings(&mut self) {
        self.packer.clear();
    }

    /// When the next flush is due, as of the last.
    #[inline]
    pub fn due(&self) -> Time {
        self.due
    }

    /// What it has done so far.
    pub fn statistics(&self) -> Statistics {
        Statistics {
            datagrams: self.packer.datagrams(),
            repaired_bytes: self.porter.links.repaired_bytes(),
            lost_sends: self.porter.lost_sends(),
        }
    }
}

/// The key and the message in the payload of a push.
fn split_push(payload: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&key_bytes, rest) = payload.split_first()?;
    rest.split_at_checked(key_bytes.into())
}
