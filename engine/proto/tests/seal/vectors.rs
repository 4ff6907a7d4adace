//! The test vectors of `docs/reference/wire-format.md`.

use std::collections::BTreeMap;

use ringway_proto::{
    Contact, Endpoint, Session, Time,
    seal::{Cipher, ClientPort, ClientSeal, Keyring, Layer, Link, LinkConfig, Sealer, Versions},
};

use crate::{
    client::{answer, reply, with_overhead},
    millis, with_room,
};

const SENDER: Session = Session(0x1122_3344_5566_7788);
const RECEIVER: Session = Session(0x99aa_bbcc_ddee_ff00);

fn produced() -> BTreeMap<String, String> {
    let keys = Keyring::new(std::array::from_fn(|index| index as u8));
    let receiver = Endpoint { session: RECEIVER, shard: 1 };
    let client_key = keys.issue_client_key(*b"\xa0\xa1\xa2\xa3\xa4\xa5\xa6\xa7").unwrap();
    let guest_keys = Keyring::parse(&client_key).unwrap();
    let mut vectors = BTreeMap::from([("guest-key".to_owned(), client_key)]);
    let mut add = |name: String, bytes: &[u8]| vectors.insert(name, hex::encode(bytes));

    for (cipher, suffix) in [(Cipher::AesGcm, ""), (Cipher::Aegis, "-aegis")] {
        let mut data = with_room(b"ping");
        let sender = Endpoint { session: SENDER, shard: 0 };
        Sealer::new(sender, &keys).with_cipher(cipher).seal(receiver, &mut data);
        add(format!("data{suffix}"), &data);

        let link = Link::new(LinkConfig {
            session: SENDER,
            port: 7420,
            cluster_name: "ringway".parse().unwrap(),
            keys: keys.clone(),
            datagram_bytes: 1200,
            versions: Versions::CURRENT,
        });
        let mut link = link.with_cipher(cipher);
        let to = Contact { address: "127.0.0.1:7420".parse().unwrap(), session: Some(RECEIVER) };
        link.send(Time::ZERO, to, b"ping", Layer::Ring);
        add(format!("control{suffix}"), &link.poll_transmit().unwrap().datagram);

        for (who, own_keys) in [("client", &keys), ("guest", &guest_keys)] {
            let mut client = ClientSeal::new(SENDER, own_keys, cipher);
            let mut port = ClientPort::new(receiver, 2, &keys);
            let hello = client.hello();
            let mut welcome = answer(&mut port, millis(1000), &hello);
            add(format!("{who}-hello"), &hello);
            add(format!("{who}-welcome"), &welcome);
            client.open(&mut welcome).unwrap();
            let mut request = with_overhead(&client, b"ping");
            client.seal_for(receiver, &mut request);
            add(format!("{who}-to-node{suffix}"), &request);
            port.open(millis(1000), &mut request).unwrap();
            add(format!("node-to-{who}{suffix}"), &reply(&mut port, client.endpoint(), b"pong"));
        }
    }

    let mut stranger = ClientPort::new(receiver, 2, &Keyring::new([0; 32]));
    let hello = ClientSeal::new(SENDER, &keys, Cipher::AesGcm).hello();
    add("wrong-key".into(), &answer(&mut stranger, millis(1000), &hello));
    vectors
}

#[test]
fn the_documented_vectors_are_what_the_code_makes() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/wire-format.md");
    let page = std::fs::read_to_string(path).unwrap();
    let blocks = page.split("```vectors\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let documented = blocks.flat_map(str::lines).map(|line| line.split_once(' ').unwrap());
    let documented = documented.map(|(name, bytes)| (name.to_owned(), bytes.replace(' ', "")));
    assert_eq!(BTreeMap::from_iter(documented), produced());
}
