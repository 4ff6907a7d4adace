//! A client's way into a cluster: calls and datagrams in; answers and datagrams out.

use std::{net::SocketAddr, task::Poll};

use super::{
    Call, CallError, CallKind, Home, Listener, Sending, check_size,
    homes::Homes,
    packer::Packer,
    porter::Porter,
    reader::{Reader, split_push},
    warden::Warden,
};
use crate::{
    ClusterId, Session, Time,
    limits::client::CALL_BYTES_MAX,
    seal::{Cipher, ClientSeal, FromNode, Keyring},
    support::Secrets,
    wire::{
        client::Failure,
        frame::{Frame, kind},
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
    is_connecting: bool,
    /// It serves as an application, which belongs to one node.
    is_attached: bool,
    /// Another holder's keys, which wait until the calls made under the present ones have ended.
    next_keys: Option<Keyring>,
    warden: Warden,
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
            is_connecting: false,
            is_attached: false,
            next_keys: None,
            warden: Warden::default(),
            now: Time::ZERO,
            due: Time::NEVER,
        })
    }

    /// Has flushes greet until a node has answered, or `deadline` has come. Calls need not wait
    /// for that.
    pub fn poll_connect(&mut self, now: Time, deadline: Time) -> Poll<Result<(), CallError>> {
        let homes = &self.porter.homes;
        let result = match (homes.home(), homes.verdict()) {
            (Some(home), _) if self.porter.is_foreign(home.cluster) => {
                Err(Failure::WrongCluster.into())
            }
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

    /// The node that last answered a greeting.
    pub fn home(&self) -> Option<&Home> {
        self.porter.homes.home()
    }

    /// Has calls leave with each flush, even for a shard that has many to answer.
    pub fn never_cork(&mut self) {
        self.packer.corks = false;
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
        let (porter, packer) = (&mut self.porter, &mut self.packer);
        Reader { now: self.now, porter, packer, listener }.read((from, sealer), body);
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

    /// Does what is due, and packs what is ready into [`Connection::sendings`]. Call it after
    /// submits, after reads, and when it is [due](Connection::due).
    #[inline]
    pub fn flush(&mut self, now: Time, listener: &mut impl Listener<T>) {
        self.now = self.now.max(now);
        self.warden.sweep(self.now, (&mut self.porter, &mut self.packer), listener);
        if self.next_keys.is_some()
            && self.porter.calls.under_way().all(|call| call.head.0 == kind::LISTEN)
        {
            self.rename(listener);
        }
        self.porter.tend(self.now, listener);
        let links_due = self.warden.tend(self.now, (&mut self.porter, &mut self.packer), listener);
        let manner = (self.porter.is_direct(), self.is_attached);
        let Porter { guide, ring, homes, calls, .. } = &mut self.porter;
        guide.ask(self.now, (ring, homes, &mut self.packer), manner);
        let needs_home = self.is_connecting || self.is_attached || calls.len() > 0;
        let greeting =
            if needs_home { homes.greet(self.now, &mut self.packer) } else { Time::NEVER };
        self.due = links_due.min(greeting).min(self.porter.due());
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
