//! A shard's end of one client's flow.

use crate::{
    ClusterId, Endpoint, Time,
    flow::{Packet, Stream},
    limits::flow::SEGMENT_BYTES_MAX,
    seal::{self, Role},
    wire::{
        client,
        flow::{Handle, Signal, flag},
        frame::{Caller, Context},
    },
};

/// What a client has said in its flow, which holds for all that follows.
#[derive(Clone, Copy, Default)]
pub(in crate::data) struct Declared {
    pub pin: Option<ClusterId>,
    /// Messages start by this reading of the flow's clock.
    pub by: Option<u32>,
    pub handle: Option<Handle>,
    /// As an application, it hands its state over.
    pub keeps_state: bool,
}

pub(in crate::data) struct Flow {
    pub stream: Stream,
    pub declared: Declared,
    /// The way by which the last packet came, and so the way back.
    path: Context,
    /// The shard sends what the client does not wait for, so it must notice a loss itself.
    speaks_unasked: bool,
}

fn sealer_of(path: &Context) -> Option<Endpoint> {
    match path.caller {
        Caller::Client(_, sealer) => sealer,
        Caller::Visitor(_, sealer) => Some(sealer),
        _ => None,
    }
}

impl Flow {
    pub fn new(path: Context) -> Flow {
        let (stream, declared) = Default::default();
        Flow { stream, declared, path, speaks_unasked: false }
    }

    #[inline]
    pub fn path(&self) -> &Context {
        &self.path
    }

    #[inline]
    pub fn is_guest(&self) -> bool {
        sealer_of(&self.path).is_some_and(|client| Role::of(client) == Role::Guest)
    }

    /// Takes `path` as the way back, unless another client is at its end.
    #[inline]
    pub fn follow(&mut self, path: &Context) -> bool {
        let is_same = sealer_of(path) == sealer_of(&self.path);
        if is_same {
            self.path = *path;
        }
        is_same
    }

    pub(super) fn speak_unasked(&mut self) {
        self.speaks_unasked = true;
    }

    /// When to look again, if the shard is the one to notice losses.
    pub(super) fn watch(&mut self, now: Time) -> Time {
        if self.speaks_unasked { self.stream.watch(now, false) } else { Time::NEVER }
    }

    /// Appends the frames that are due to leave shard `me`.
    pub(super) fn poll(&mut self, now: Time, from: &Speaker, ticket: u64, out: &mut Vec<u8>) {
        let is_near = self.path.entry.endpoint.session == from.me.session;
        let segment_bytes = match self.path.caller {
            Caller::Local | Caller::Client(_, None) if is_near => SEGMENT_BYTES_MAX,
            _ => {
                let around = if is_near { client::HEADER_BYTES } else { Context::BYTES_MAX };
                from.datagram_bytes - seal::OVERHEAD_BYTES - around - Signal::OVERHEAD_BYTES
            }
        };
        let standing = if from.is_member { flag::MEMBER } else { 0 };
        while let Some(packet) = self.stream.poll(now, segment_bytes) {
            let packet = Packet { flags: packet.flags | standing, ..packet };
            Signal::Down(ticket, packet).encode(from.me, out);
        }
    }
}

/// The shard, as its packets show it.
pub(in crate::data) struct Speaker {
    pub me: Endpoint,
    pub is_member: bool,
    pub datagram_bytes: usize,
}
