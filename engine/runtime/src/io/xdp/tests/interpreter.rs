//! Runs the program as the kernel would, and panics where the kernel would refuse it.

const CONTEXT: u64 = 1 << 20;
const FRAME: u64 = 1 << 24;
const PASS: u64 = 2;
const REDIRECT: u64 = 4;

/// Whether `code` hands `frame`, which has come in on `device`, to a socket.
pub fn takes(code: &[[u8; 8]], device: u32, frame: &[u8]) -> bool {
    let context = [FRAME as u32, FRAME as u32 + frame.len() as u32, 0, device, 0];
    let context = context.map(u32::to_ne_bytes);
    let read = |address: u64| match address.checked_sub(FRAME) {
        Some(offset) => &frame[offset as usize..],
        None => &context.as_flattened()[(address - CONTEXT) as usize..],
    };
    let (mut registers, mut next) = ([0, CONTEXT, 0, 0, 0, 0, 0, 0, 0, 0], 0);
    loop {
        let [opcode, pair, a, b, number @ ..] = code[next];
        next += 1;
        let (low, high) = (usize::from(pair & 15), usize::from(pair >> 4));
        let (to, from) = if cfg!(target_endian = "little") { (low, high) } else { (high, low) };
        let (offset, number) = (u16::from_ne_bytes([a, b]), u64::from(u32::from_ne_bytes(number)));
        let (left, address) = (registers[to], registers[from] + u64::from(offset));
        let right = if opcode & 8 == 0 { number } else { registers[from] };
        match opcode {
            0xb7 | 0xbf => registers[to] = right,
            0x07 => registers[to] += right,
            0x57 => registers[to] &= right,
            0xdc => registers[to] = (left as u16).to_be().into(),
            0x71 => registers[to] = read(address)[0].into(),
            0x69 => {
                registers[to] = u16::from_ne_bytes(*read(address).first_chunk().unwrap()).into()
            }
            0x61 => {
                registers[to] = u32::from_ne_bytes(*read(address).first_chunk().unwrap()).into()
            }
            0x18 => next += 1,
            0x85 if number == 188 => registers[0] = frame.len() as u64,
            0x85 if number == 51 => registers[0] = REDIRECT,
            0x95 if registers[0] == PASS => return false,
            0x95 if registers[0] == REDIRECT => return true,
            _ => {
                let jumps = match (opcode & 7, opcode >> 4) {
                    (5, 0) => true,
                    (5 | 6, 1) => left == right,
                    (5 | 6, 2) => left > right,
                    (5 | 6, 3) => left >= right,
                    (5 | 6, 5) => left != right,
                    (5 | 6, 10) => left < right,
                    _ => panic!("the opcode {opcode:#x} is not known"),
                };
                next += if jumps { offset.into() } else { 0 };
            }
        }
    }
}
