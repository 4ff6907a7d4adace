//! The test vectors of `docs/wire-format.md`, which the Python client is held to as well.

use std::collections::BTreeMap;

use ringway_proto::{
    Contact, Endpoint, Session, Time,
    seal::{Cipher, ClientPort, ClientSeal, Keyring, Layer, Link, LinkConfig, Sealer, Versions},
};

use crate::with_room;

const SENDER: Session = Session(0x1122_3344_5566_7788);
const RECEIVER: Session = Session(0x99aa_bbcc_ddee_ff00);

fn produced() -> BTreeMap<&'static str, String> {
    let keys = Keyring::new(std::array::from_fn(|index| index as u8));
    let (sender, receiver) =
        (Endpoint { session: SENDER, shard: 0 }, Endpoint { session: RECEIVER, shard: 1 });

    let mut data = with_room(b"ping");
    Sealer::new(sender, &keys).with_cipher(Cipher::AesGcm).seal(receiver, &mut data);

    let mut link = Link::new(LinkConfig {
        session: SENDER,
        port: 7420,
        cluster_name: "ringway".parse().unwrap(),
        keys: keys.clone(),
        datagram_bytes: 1200,
        versions: Versions::CURRENT,
    })
    .with_cipher(Cipher::AesGcm);
    let to = Contact { address: "127.0.0.1:7420".parse().unwrap(), session: Some(RECEIVER) };
    link.send(Time::ZERO, to, b"ping", Layer::Ring);

    let now = Time::from_nanos(1_000_000_000);
    let (mut client, mut port) =
        (ClientSeal::new(SENDER, &keys, Cipher::AesGcm), ClientPort::new(receiver, 2, &keys));
    let hello = client.hello();
    port.open(now, &mut hello.clone()).unwrap();
    let mut welcome = port.take_answer().unwrap().to_vec();
    client.open(&mut welcome).unwrap();
    let (mut request, mut reply) = (with_room(b"ping"), with_room(b"pong"));
    client.seal(1, &mut request).unwrap();
    port.seal(sender, &mut reply).unwrap();
    let mut stranger = ClientPort::new(receiver, 2, &Keyring::new([0; 32]));
    stranger.open(now, &mut hello.clone()).unwrap_err();

    BTreeMap::from([
        ("data", hex::encode(data)),
        ("control", hex::encode(link.poll_transmit().unwrap().datagram)),
        ("client-hello", hex::encode(hello)),
        ("client-welcome", hex::encode(welcome)),
        ("client-to-node", hex::encode(request)),
        ("node-to-client", hex::encode(reply)),
        ("wrong-key", hex::encode(stranger.take_answer().unwrap())),
    ])
}

#[test]
fn the_documented_vectors_are_what_the_code_makes() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/wire-format.md");
    let page = std::fs::read_to_string(path).unwrap();
    let block = page.split("```vectors\n").nth(1).unwrap().split("```").next().unwrap();
    let documented = block.lines().map(|line| line.split_once(' ').unwrap());
    let documented = documented.map(|(name, bytes)| (name, bytes.replace(' ', "")));
    assert_eq!(BTreeMap::from_iter(documented), produced());
}
