//! The few BPF instructions that the program needs (RFC 9669), so that building it takes no tool.

use std::os::fd::RawFd;

#[derive(Clone, Copy)]
pub(super) struct Register(pub u8);

/// A place to jump to.
#[derive(Clone, Copy)]
pub(super) struct Label(usize);

#[derive(Clone, Copy)]
pub(super) enum Operand {
    Register(Register),
    Number(u32),
}

impl From<Register> for Operand {
    fn from(register: Register) -> Operand {
        Operand::Register(register)
    }
}

impl From<u32> for Operand {
    fn from(number: u32) -> Operand {
        Operand::Number(number)
    }
}

/// Unsigned comparisons.
#[derive(Clone, Copy)]
pub(super) enum Is {
    Equal = 0x10,
    Above = 0x20,
    AtLeast = 0x30,
    Unequal = 0x50,
    Below = 0xa0,
}

#[derive(Clone, Copy)]
pub(super) enum Width {
    Byte = 0x10,
    Half = 0x08,
    Word = 0x00,
}

const NONE: Register = Register(0);

#[derive(Default)]
pub(super) struct Assembler {
    code: Vec<[u8; 8]>,
    places: Vec<Option<usize>>,
    jumps: Vec<(usize, Label)>,
}

impl Assembler {
    fn put(&mut self, opcode: u8, to: Register, from: Register, offset: i16, number: u32) {
        let registers =
            if cfg!(target_endian = "little") { from.0 << 4 | to.0 } else { to.0 << 4 | from.0 };
        let ([a, b], [c, d, e, f]) = (offset.to_ne_bytes(), number.to_ne_bytes());
        self.code.push([opcode, registers, a, b, c, d, e, f]);
    }

    fn binary(&mut self, opcode: u8, left: Register, right: Operand) {
        match right {
            Operand::Register(right) => self.put(opcode | 0x08, left, right, 0, 0),
            Operand::Number(right) => self.put(opcode, left, NONE, 0, right),
        }
    }

    pub(super) fn set(&mut self, to: Register, value: impl Into<Operand>) {
        self.binary(0xb7, to, value.into());
    }

    pub(super) fn add(&mut self, to: Register, number: usize) {
        self.put(0x07, to, NONE, 0, number as u32);
    }

    pub(super) fn and(&mut self, to: Register, mask: u32) {
        self.put(0x57, to, NONE, 0, mask);
    }

    /// Reads memory in the processor's byte order.
    pub(super) fn load(&mut self, to: Register, width: Width, base: Register, offset: usize) {
        self.put(0x61 | width as u8, to, base, offset as i16, 0);
    }

    /// Reads a 16-bit number in the network's byte order.
    pub(super) fn load_number(&mut self, to: Register, base: Register, offset: usize) {
        self.load(to, Width::Half, base, offset);
        self.put(0xdc, to, NONE, 0, 16);
    }

    pub(super) fn load_map(&mut self, to: Register, map: RawFd) {
        // The second register says that the number is a map's descriptor.
        self.put(0x18, to, Register(1), 0, map as u32);
        self.put(0, NONE, NONE, 0, 0);
    }

    pub(super) fn call(&mut self, helper: u32) {
        self.put(0x85, NONE, NONE, 0, helper);
    }

    pub(super) fn exit(&mut self) {
        self.put(0x95, NONE, NONE, 0, 0);
    }

    pub(super) fn label(&mut self) -> Label {
        self.places.push(None);
        Label(self.places.len() - 1)
    }

    pub(super) fn place(&mut self, label: Label) {
        self.places[label.0] = Some(self.code.len());
    }

    pub(super) fn jump(&mut self, to: Label) {
        self.jumps.push((self.code.len(), to));
        self.put(0x05, NONE, NONE, 0, 0);
    }

    /// Compares two registers whole, or a register's low 32 bits with a number.
    pub(super) fn jump_if(&mut self, left: Register, is: Is, right: impl Into<Operand>, to: Label) {
        let right = right.into();
        let class = if let Operand::Register(_) = right { 0x05 } else { 0x06 };
        self.jumps.push((self.code.len(), to));
        self.binary(class | is as u8, left, right);
    }

    pub(super) fn finish(mut self) -> Vec<[u8; 8]> {
        for (at, label) in self.jumps {
            let distance = self.places[label.0].expect("every label has a place") - at - 1;
            let distance = i16::try_from(distance).expect("the program's size is bounded");
            self.code[at][2..4].copy_from_slice(&distance.to_ne_bytes());
        }
        self.code
    }
}
