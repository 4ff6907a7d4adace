//! What a sealing client may send, by its key and by whether it has proved its address.

use std::net::{IpAddr, SocketAddr};

use xxhash_rust::xxh3::xxh3_64;

use crate::{
    DropReason,
    data::{ShardConfig, scene::ShardScene},
    limits::seal::PROOFS_KEPT,
    seal::Role,
    wire::{
        flow::Signal,
        frame::{Caller, Fields, Frame, Frames, Pieces, kind},
    },
};

/// Whether a datagram's sender is known to be at its address, so that it can be sent much.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Clearance {
    Proved,
    /// A holder of the cluster key, who may still send raw messages.
    Unproved,
}

pub(super) struct Door {
    secret: [u8; 32],
    /// Addresses with their proofs, each at the place that its hash picks. Zero is no proof.
    recent: Vec<([u8; 18], u64)>,
}

impl Door {
    pub fn new(config: &ShardConfig) -> Door {
        Door {
            secret: blake3::derive_key("ringway 1 address proof", &config.secret),
            recent: Vec::new(),
        }
    }

    #[inline]
    fn proof_of(&mut self, address: SocketAddr) -> u64 {
        let ip = match address.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        let mut name = [0; 18];
        name[..16].copy_from_slice(&ip.octets());
        name[16..].copy_from_slice(&address.port().to_le_bytes());
        if self.recent.is_empty() {
            self.recent.resize(PROOFS_KEPT, Default::default());
        }
        let (known, proof) = &mut self.recent[xxh3_64(&name) as usize % PROOFS_KEPT];
        if *known != name || *proof == 0 {
            let hash = blake3::keyed_hash(&self.secret, &name);
            let first = *hash.as_bytes().first_chunk().expect("it has 32 bytes");
            (*known, *proof) = (name, u64::from_le_bytes(first).max(1));
        }
        *proof
    }

    /// Takes the proof off the front of `frames`. Gives `None` if that asks for the challenge.
    #[inline]
    pub fn admit(
        &mut self,
        scene: &mut ShardScene,
        (caller, address, role): (Caller, SocketAddr, Role),
        frames: &mut Frames,
    ) -> Result<Option<Clearance>, DropReason> {
        let (is_guest, is_visitor) = (role == Role::Guest, matches!(caller, Caller::Visitor(..)));
        let Some((proof, rest)) = Frame::split(frames.0).filter(|it| it.0.kind == kind::PROOF)
        else {
            let is_trusted = !is_guest && !is_visitor;
            return if is_trusted {
                Ok(Some(Clearance::Unproved))
            } else {
                Err(DropReason::Unproved)
            };
        };
        let (given, wanted) = (Fields(proof.body).u64()?, self.proof_of(address));
        if given != wanted {
            let to = scene.egress.entering(caller);
            let challenge = wanted.to_le_bytes();
            scene.send_back(&to, Pieces::new(kind::CHALLENGE, is_visitor.into(), &challenge));
            return if given == 0 { Ok(None) } else { Err(DropReason::Unproved) };
        }
        frames.0 = rest;
        let is_allowed = |frame: Frame| match frame.kind {
            kind::HELLO | kind::LOCATE => true,
            kind::SEND..=kind::NAMED_REQUEST | kind::PIN | kind::WITHIN => !is_visitor,
            kind => Signal::is_for_shard(kind),
        };
        if (is_guest || is_visitor) && !frames.clone().map_while(Result::ok).all(is_allowed) {
            return Err(DropReason::Forbidden);
        }
        Ok(Some(Clearance::Proved))
    }
}
