//! The XDP program, which picks the node's datagrams out and passes all else to the kernel.

use std::{
    net::{IpAddr, SocketAddr},
    os::fd::RawFd,
};

use super::{
    assembler::{Assembler, Is, Label, Register, Width},
    packet::{
        ETHERNET_BYTES, FRAGMENT_BITS, IPV4_BYTES, IPV6_BYTES, Mac, PLAIN_IPV4, TYPE_IPV4,
        TYPE_IPV6, UDP, UDP_BYTES,
    },
};
use crate::limits::xdp::FRAME_BYTES_MAX;

const RESULT: Register = Register(0);
const ARGUMENTS: [Register; 3] = [Register(1), Register(2), Register(3)];
const VALUE: Register = Register(4);
const OTHER: Register = Register(5);
/// These four outlast calls.
const CONTEXT: Register = Register(6);
const FRAME_LENGTH: Register = Register(7);
const FRAME: Register = Register(8);
const FRAME_END: Register = Register(9);

/// The fields of the context, which is the kernel's `xdp_md`.
const DATA_AT: usize = 0;
const DATA_END_AT: usize = 4;
const DEVICE_AT: usize = 12;
const QUEUE_AT: usize = 16;

const REDIRECT_MAP: u32 = 51;
const GET_BUFF_LEN: u32 = 188;
const PASS: u32 = 2;

const IP: usize = ETHERNET_BYTES;

/// What the program takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Filter {
    pub device: u32,
    pub mac: Mac,
    pub targets: Vec<SocketAddr>,
}

impl Filter {
    /// The instructions, which redirect to the queue's entry in the map `sockets`.
    pub(super) fn assemble(&self, sockets: RawFd) -> Vec<[u8; 8]> {
        let mut code = Assembler::default();
        let (take, pass) = (code.label(), code.label());
        let mut program = Program { code, take, pass };
        // The kernel refuses instructions that nothing leads to.
        if !self.targets.is_empty() {
            program.select(self);
            program.redirect(sockets);
        }
        let Program { mut code, .. } = program;
        code.place(pass);
        code.set(RESULT, PASS);
        code.exit();
        code.finish()
    }
}

struct Program {
    code: Assembler,
    take: Label,
    pass: Label,
}

impl Program {
    fn select(&mut self, filter: &Filter) {
        self.code.set(CONTEXT, ARGUMENTS[0]);
        self.code.call(GET_BUFF_LEN);
        self.code.set(FRAME_LENGTH, RESULT);
        self.code.jump_if(FRAME_LENGTH, Is::Above, FRAME_BYTES_MAX as u32, self.pass);
        // Some devices lend their program to those below them, whose frames no socket could take.
        self.code.load(VALUE, Width::Word, CONTEXT, DEVICE_AT);
        self.code.jump_if(VALUE, Is::Unequal, filter.device, self.pass);
        self.code.load(FRAME, Width::Word, CONTEXT, DATA_AT);
        self.code.load(FRAME_END, Width::Word, CONTEXT, DATA_END_AT);
        self.need(IP + IPV4_BYTES + UDP_BYTES);
        self.expect(0, &filter.mac, self.pass);

        let (ipv4, ipv6): (Vec<_>, Vec<_>) = filter.targets.iter().partition(|to| to.is_ipv4());
        let not_ipv4 = self.code.label();
        self.expect(IP - 2, &TYPE_IPV4, not_ipv4);
        self.check_ipv4();
        self.match_targets(&ipv4, IP + 12, IP + IPV4_BYTES);
        self.code.place(not_ipv4);
        self.expect(IP - 2, &TYPE_IPV6, self.pass);
        self.check_ipv6();
        self.match_targets(&ipv6, IP + 8, IP + IPV6_BYTES);
    }

    fn check_ipv4(&mut self) {
        self.expect(IP, &[PLAIN_IPV4], self.pass);
        self.expect(IP + 9, &[UDP], self.pass);
        self.code.load(VALUE, Width::Half, FRAME, IP + 6);
        self.code.and(VALUE, u16::from_ne_bytes(FRAGMENT_BITS).into());
        self.code.jump_if(VALUE, Is::Unequal, 0, self.pass);
        self.check_lengths(IP + 2, IPV4_BYTES, IP + IPV4_BYTES);
        // Sources that are unspecified, loopback, multicast or broadcast.
        self.code.load(VALUE, Width::Byte, FRAME, IP + 12);
        self.code.jump_if(VALUE, Is::Equal, 0, self.pass);
        self.code.jump_if(VALUE, Is::Equal, 127, self.pass);
        self.code.jump_if(VALUE, Is::AtLeast, 224, self.pass);
    }

    fn check_ipv6(&mut self) {
        self.need(IP + IPV6_BYTES + UDP_BYTES);
        self.code.load(VALUE, Width::Byte, FRAME, IP);
        self.code.and(VALUE, 0xf0);
        self.code.jump_if(VALUE, Is::Unequal, 6 << 4, self.pass);
        self.expect(IP + 6, &[UDP], self.pass);
        self.check_lengths(IP + 4, 0, IP + IPV6_BYTES);
        // Sources that are unspecified, loopback or mapped from IPv4; link-local or multicast.
        self.code.load(VALUE, Width::Byte, FRAME, IP + 8);
        self.code.jump_if(VALUE, Is::Equal, 0, self.pass);
        self.code.jump_if(VALUE, Is::AtLeast, 0xfe, self.pass);
    }

    /// The datagram at `udp` must be inside the frame, and `extra` shorter than IP says at `at`.
    fn check_lengths(&mut self, at: usize, extra: usize, udp: usize) {
        self.code.load_number(VALUE, FRAME, udp + 4);
        self.code.jump_if(VALUE, Is::Below, UDP_BYTES as u32, self.pass);
        self.code.add(VALUE, extra);
        self.code.load_number(OTHER, FRAME, at);
        self.code.jump_if(VALUE, Is::Unequal, OTHER, self.pass);
        self.code.add(VALUE, udp - extra);
        self.code.jump_if(VALUE, Is::Above, FRAME_LENGTH, self.pass);
    }

    /// Takes what is for one of `targets`, unless it claims to come from one of their addresses.
    fn match_targets(&mut self, targets: &[SocketAddr], source_at: usize, udp: usize) {
        let mut addresses: Vec<IpAddr> = targets.iter().map(SocketAddr::ip).collect();
        addresses.sort_unstable();
        addresses.dedup();
        for &ip in &addresses {
            let next = self.code.label();
            self.expect(source_at, &octets(ip), next);
            self.code.jump(self.pass);
            self.code.place(next);
        }
        for &ip in &addresses {
            let (next, octets) = (self.code.label(), octets(ip));
            self.expect(source_at + octets.len(), &octets, next);
            self.code.load_number(VALUE, FRAME, udp + 2);
            for target in targets.iter().filter(|target| target.ip() == ip) {
                self.code.jump_if(VALUE, Is::Equal, u32::from(target.port()), self.take);
            }
            self.code.place(next);
        }
        self.code.jump(self.pass);
    }

    fn redirect(&mut self, sockets: RawFd) {
        self.code.place(self.take);
        self.code.load_map(ARGUMENTS[0], sockets);
        self.code.load(ARGUMENTS[1], Width::Word, CONTEXT, QUEUE_AT);
        // The verdict for a queue that has no socket.
        self.code.set(ARGUMENTS[2], PASS);
        self.code.call(REDIRECT_MAP);
        self.code.exit();
    }

    /// Passes a frame of fewer than `bytes`.
    fn need(&mut self, bytes: usize) {
        self.code.set(VALUE, FRAME);
        self.code.add(VALUE, bytes);
        self.code.jump_if(VALUE, Is::Above, FRAME_END, self.pass);
    }

    /// Jumps to `otherwise` unless the frame has `bytes` at `at`.
    fn expect(&mut self, mut at: usize, mut bytes: &[u8], otherwise: Label) {
        loop {
            let (width, size, value) = match *bytes {
                [] => return,
                // The IP header is what is aligned.
                [a, b, c, d, ..] if at % 4 == IP % 4 => {
                    (Width::Word, 4, u32::from_ne_bytes([a, b, c, d]))
                }
                [a, b, ..] => (Width::Half, 2, u16::from_ne_bytes([a, b]).into()),
                [a] => (Width::Byte, 1, a.into()),
            };
            self.code.load(VALUE, width, FRAME, at);
            self.code.jump_if(VALUE, Is::Unequal, value, otherwise);
            (at, bytes) = (at + size, &bytes[size..]);
        }
    }
}

pub(super) fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}
