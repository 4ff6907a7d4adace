//! The client codec against the vectors in its manual.

use ringway_proto::{
    ClusterId, Endpoint, Epoch, Id, Range, Session,
    data::shard_of,
    wire::{
        client::{self, Command, Failure, Info, Notice, Ranges, Reply},
        frame::{Caller, Context, Entry, Frames, Remote, Trail},
    },
};

use crate::net::datagram;

fn manual() -> String {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/client-protocol.md");
    std::fs::read_to_string(path).unwrap()
}

fn vectors(first_byte: &str) -> Vec<Vec<u8>> {
    let manual = manual();
    let cells = manual.lines().filter_map(|line| line.strip_suffix("` |")?.rsplit('`').next());
    let hex = cells.filter(|cell| cell.starts_with(first_byte)).map(|cell| cell.replace(' ', ""));
    hex.map(|hex| hex::decode(hex).unwrap()).collect()
}

const KEY: &[u8] = b"k1";
const PAYLOAD: &[u8] = b"hi";
const CLUSTER: ClusterId = ClusterId(0x1122_3344_5566_7788);

#[test]
fn commands_match_the_manual() {
    let commands = [
        Command::Send { key: KEY, payload: PAYLOAD },
        Command::Request { id: 7, key: KEY, payload: PAYLOAD, named: false },
        Command::Request { id: 7, key: KEY, payload: PAYLOAD, named: true },
        Command::Hello,
        Command::Pin(CLUSTER),
        Command::Attach { window: 100_000 },
        Command::Heartbeat { window: 100_000 },
        Command::Detach,
        Command::Answer { token: 0x100, payload: Some(PAYLOAD) },
        Command::Answer { token: 0x100, payload: None },
        Command::Fail { token: 0x100, failure: Failure::MailboxFull },
        Command::TimedAttach { window: 100_000, clock: 0x2000 },
        Command::TimedHeartbeat { window: 100_000, clock: 0x2000, is_stuck: true },
        Command::HandBack { token: 0x100, key: KEY, payload: PAYLOAD },
        Command::Within { millis: 500 },
        Command::Movable(true),
    ];
    assert_eq!(vectors("18"), commands.map(|command| datagram(0, &[command])));
    for (vector, command) in vectors("18").iter().zip(commands) {
        let frames = client::frames(vector, client::TO_NODE).unwrap();
        let decoded: Vec<_> = frames.map(|frame| frame.and_then(Command::decode)).collect();
        assert_eq!(decoded, [Ok(command)]);
        assert_eq!(command.encoded_len(), vector.len() - client::HEADER_BYTES);
    }
}

#[test]
fn notices_match_the_manual() {
    let (epoch, session) = (Epoch(9), Session(0xaa));
    let reply = Reply { id: 7, epoch, hops: 1, owner: None, payload: PAYLOAD };
    let deliver = |is_request| Notice::Deliver {
        token: 0x100,
        epoch,
        key: KEY,
        payload: PAYLOAD,
        is_request,
    };
    let timed = |is_request| Notice::TimedDeliver {
        token: 0x100,
        epoch,
        round: 5,
        start_by: 0x4000,
        key: KEY,
        payload: PAYLOAD,
        is_request,
    };
    let range = Range::new(Id::from_prefix(1 << 62), Id::from_prefix(1 << 63));
    let ranges = Ranges { session, serial: 3, entries: &[Ranges::entry(range, epoch)] };
    assert!(ranges.iter().eq([(range, epoch)]));
    let notices = [
        Notice::Reply(reply),
        Notice::Reply(Reply { owner: Some("n1"), ..reply }),
        Notice::Failed { id: 7, failure: Failure::Busy },
        Notice::Info(Info {
            shards: 2,
            cluster: Some(CLUSTER),
            session,
            key_bytes_max: 255,
            payload_bytes_max: 16_384,
            datagram_bytes: 1200,
            name: "n1",
        }),
        deliver(false),
        deliver(true),
        Notice::Ranges(ranges),
        Notice::Refused(Failure::HandlerTaken),
        Notice::Permit { round: 5, until: 0x3000 },
        timed(false),
        timed(true),
    ];
    let encode = |notice: Notice<'_>| {
        let mut bytes = vec![client::FROM_NODE, 0];
        notice.encode(&mut bytes);
        bytes
    };
    assert_eq!(vectors("19"), notices.map(encode));
    for (vector, notice) in vectors("19").iter().zip(notices) {
        assert!(client::notices(vector).eq([Ok(notice)]));
        for cut in 0..vector.len() {
            assert!(matches!(client::notices(&vector[..cut]).collect::<Vec<_>>()[..], [Err(_)]));
        }
    }
}

#[test]
fn failures_and_placement_match_the_manual() {
    let manual = manual();
    for &failure in Failure::ALL {
        assert!(manual.contains(&format!("| {} | `{}` |", failure as u8, failure.label())));
    }
    let id = Id::of_key(KEY);
    let sentence = format!("has the ID `{id}`, and belongs to shard {} of 64", shard_of(id, 64));
    assert!(manual.contains(&sentence), "{sentence}");
}

#[test]
fn the_largest_context_survives_and_has_the_stated_size() {
    let address = "[fe80::1%3]:7421".parse().unwrap();
    let endpoint = Endpoint { session: Session(u64::MAX), shard: 63 };
    let context = Context {
        trail: Trail { hops: 1, direct: 2, waited: 3, previous: 4 },
        entry: Entry { endpoint, address },
        caller: Caller::Client(Remote { address, local: Some(address.ip()) }, Some(endpoint)),
    };
    let mut bytes = Vec::new();
    context.encode(&mut bytes);
    assert_eq!(bytes.len(), Context::BYTES_MAX);
    assert_eq!(Frames(&bytes).next().unwrap().and_then(Context::decode), Ok(context));
}
