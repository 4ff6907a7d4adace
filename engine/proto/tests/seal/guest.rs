//! Client keys: what their holders can do, and all that they cannot.

use ringway_proto::{
    Contact, DropReason, Endpoint, Time,
    limits::seal::{READY_KEYS_MAX, RETIRED_SENDERS_MAX},
    seal::{
        Cipher, ClientPort, ClientSeal, FromNode, HEADER_BYTES, KeyFileError, Keyring, Layer, Link,
        LinkConfig, Refusal, Role, Sealer, Versions, is_sealed_client,
    },
};

use crate::{
    client::{answer, port, reply, with_overhead},
    counter, endpoint, keys, millis, session, with_room,
};

const NOW: Time = Time::ZERO;

fn key_file(holder: u8, ring: &[u8]) -> String {
    keys(ring).issue_client_key([holder; 8]).unwrap()
}

fn client_key(holder: u8, ring: &[u8]) -> Keyring {
    key_file(holder, ring).parse().unwrap()
}

fn guest(holder: u8, number: u64) -> ClientSeal {
    ClientSeal::new(session(number), &client_key(holder, &[1]), Cipher::Aegis)
}

/// A key with the secret of `holder`, whose lines claim to be those of `victim`.
fn disguised(holder: u8, victim: u8) -> Keyring {
    let [own, claimed] = [holder, victim].map(|holder| hex::encode([holder; 8]));
    key_file(holder, &[1]).replace(&own, &claimed).parse().unwrap()
}

fn ping(client: &mut ClientSeal) -> Vec<u8> {
    let mut datagram = with_overhead(client, b"ping");
    client.seal_for(endpoint(1, 0), &mut datagram);
    datagram
}

fn open(port: &mut ClientPort, datagram: &[u8]) -> Result<(Endpoint, Role), DropReason> {
    let mut datagram = datagram.to_vec();
    let (client, role, body) = port.open(NOW, &mut datagram)?.expect("a body");
    assert_eq!(body, b"ping");
    Ok((client, role))
}

fn hears(client: &mut ClientSeal, datagram: &[u8]) -> bool {
    matches!(client.open(&mut datagram.to_vec()), Ok(FromNode::Body(_, body)) if body == b"pong")
}

#[test]
fn every_kind_of_client_is_answered_in_its_own_key_and_cipher_even_after_a_long_silence() {
    let mut port = port(1, 0, &[2, 1]);
    let mut number = 10;
    for (own, role) in [(keys(&[1]), Role::Member), (client_key(7, &[1]), Role::Guest)] {
        for cipher in [Cipher::Aegis, Cipher::AesGcm] {
            number += 1;
            let mut client = ClientSeal::new(session(number), &own, cipher);
            let request = ping(&mut client);
            assert!(is_sealed_client(&request));
            assert_eq!(open(&mut port, &request), Ok((client.endpoint(), role)));
            assert_eq!(Role::of(client.endpoint()), role);
            for step in 0..3 {
                let pong = reply(&mut port, client.endpoint(), b"pong");
                assert_eq!(pong[0], request[0]);
                assert!(hears(&mut client, &pong));
                assert_eq!(open(&mut port, &request), Err(DropReason::Replayed));
                port.retire_idle(millis((number * 3 + step) * 20_000));
                port.retire_idle(millis((number * 3 + step) * 20_000 + 10_000));
            }
        }
    }
}

#[test]
fn a_guest_that_has_met_a_shard_allocates_nothing() {
    let (mut port, mut client) = (port(1, 0, &[1]), guest(7, 9));
    let (mut request, mut pong) = (ping(&mut client), with_room(b"pong"));
    let mut pass = || {
        client.seal_for(endpoint(1, 0), &mut request);
        let (name, ..) = port.open(NOW, &mut request).unwrap().unwrap();
        port.seal(name, &mut pong).unwrap();
        client.open(&mut pong).unwrap();
    };
    pass();
    assert_eq!(allocation_counter::measure(|| (0..100).for_each(|_| pass())).count_total, 0);
}

#[test]
fn no_changed_bit_of_a_guests_datagram_or_hello_passes() {
    let (mut port, mut client) = (port(1, 0, &[1]), guest(7, 9));
    for good in [client.hello(), ping(&mut client), ping(&mut client)] {
        for bit in 0..good.len() * 8 {
            let mut bad = good.clone();
            bad[bit / 8] ^= 1 << (bit % 8);
            assert!(port.open(NOW, &mut bad).is_err(), "bit {bit}");
        }
        assert!((0..good.len()).all(|len| port.open(NOW, &mut good[..len].to_vec()).is_err()));
        assert!(port.open(NOW, &mut good.clone()).is_ok());
    }
}

#[test]
fn a_client_key_opens_nobody_elses_traffic() {
    let (mut port, mut victim) = (port(1, 0, &[1]), guest(7, 9));
    open(&mut port, &ping(&mut victim)).unwrap();
    let pong = reply(&mut port, victim.endpoint(), b"pong");
    let mut double = ClientSeal::new(session(9), &disguised(8, 7), Cipher::Aegis);
    assert_eq!(double.endpoint(), victim.endpoint());
    assert!(!hears(&mut double, &pong) && !hears(&mut guest(8, 9), &pong));
    assert!(hears(&mut victim, &pong));

    let mut request = ping(&mut victim);
    let mut false_node = ClientPort::new(endpoint(1, 0), 1, &client_key(8, &[1]));
    assert_eq!(false_node.open(NOW, &mut request), Err(DropReason::BadSeal));
}

#[test]
fn what_is_meant_for_an_unknown_guest_is_wiped() {
    let mut datagram = with_room(b"secret");
    let sealed = port(1, 0, &[1]).seal(guest(7, 9).endpoint(), &mut datagram);
    assert_eq!(sealed, Err(DropReason::NoSession));
    assert!(datagram.iter().all(|&byte| byte == 0));
}

#[test]
fn a_client_key_cannot_take_or_advance_anothers_session() {
    let (mut port, mut victim) = (port(1, 0, &[1]), guest(7, 9));
    assert_ne!(guest(8, 9).endpoint(), victim.endpoint());
    let mut double = ClientSeal::new(session(9), &disguised(8, 7), Cipher::Aegis);
    assert_eq!(port.open(NOW, &mut double.hello()), Err(DropReason::BadSeal));
    // Before the victim is known, and after.
    for _ in 0..2 {
        for _ in 0..3000 {
            ping(&mut double);
        }
        assert_eq!(open(&mut port, &ping(&mut double)), Err(DropReason::BadSeal));
        let forged = forge(8, victim.endpoint(), 1 << 40);
        assert_eq!(open(&mut port, &forged), Err(DropReason::BadSeal));
        assert!(open(&mut port, &ping(&mut victim)).is_ok());
    }
    let mut member = ClientSeal::new(session(9), &keys(&[1]), Cipher::Aegis);
    assert!(open(&mut port, &forge(8, member.endpoint(), 1 << 40)).is_err());
    assert!(open(&mut port, &ping(&mut member)).is_ok());
}

/// A ping under the true key and ticket of `holder`, with any name and counter. It is made from
/// `docs/reference/wire-format.md` alone, and opens if the name is that of `guest(holder, 9)`.
fn forge(holder: u8, name: Endpoint, counter: u64) -> Vec<u8> {
    let line = key_file(holder, &[1]);
    let parts: Vec<_> = line.split('-').skip(1).map(|part| hex::decode(part).unwrap()).collect();
    let (from, to) = (name.session.0.to_le_bytes(), session(1).0.to_le_bytes());
    let period = (counter >> 23).to_le_bytes();
    let material = [&parts[2][..], &from, &to, &period, &[name.shard, 0, 3]].concat();
    let key = blake3::derive_key("ringway 1 aegis datagram key", &material);
    let (counter, salt) = (counter.to_le_bytes(), session(9).0.to_le_bytes());
    let head =
        [&[0x1b, 0, name.shard][..], &parts[0], &to[..2], &from, &counter[..7], &parts[1], &salt];
    let head = head.concat();
    let nonce = head[..HEADER_BYTES].last_chunk().unwrap();
    let cipher = aegis::aegis128l::Aegis128L::<16>::new(key.first_chunk().unwrap(), nonce);
    let (body, tag) = cipher.encrypt(b"ping", &head);
    [head, body, tag.into()].concat()
}

#[test]
fn a_client_key_seals_nothing_that_a_node_takes_from_a_peer() {
    let own = client_key(7, &[1]);
    let mut shard = Sealer::new(endpoint(1, 0), &keys(&[1]));
    let mut data = with_room(b"frames");
    Sealer::new(endpoint(9, 0), &own).seal(endpoint(1, 0), &mut data);
    assert!(!is_sealed_client(&data));
    assert_eq!(shard.open(&mut data), Err(DropReason::BadSeal));
    assert!(shard.open(&mut ping(&mut guest(7, 9))).is_err());

    let link = |number, keys| {
        let (session, cluster_name) = (session(number), "ringway".parse().unwrap());
        let versions = Versions::CURRENT;
        Link::new(LinkConfig {
            session,
            port: 1,
            cluster_name,
            keys,
            datagram_bytes: 1200,
            versions,
        })
    };
    let (mut node, mut impostor) = (link(1, keys(&[1])), link(9, own));
    let address = "127.0.0.1:1".parse().unwrap();
    // Without a session it says Hello, and with one it seals a control message.
    for session in [None, Some(session(1))] {
        impostor.send(NOW, Contact { address, session }, b"vote", Layer::Ring);
        let mut datagram = impostor.poll_transmit().unwrap().datagram;
        assert_eq!(node.handle_datagram(NOW, address, &mut datagram), Err(DropReason::BadSeal));
    }
}

#[test]
fn a_guest_that_floods_the_tables_hinders_only_its_own_key() {
    let mut port = port(1, 0, &[1]);
    let mut member = ClientSeal::new(session(5), &keys(&[1]), Cipher::Aegis);
    let late = ping(&mut member);
    open(&mut port, &ping(&mut member)).unwrap();
    let mut bystander = guest(7, 5);
    let recorded = ping(&mut bystander);
    open(&mut port, &recorded).unwrap();

    let flooder = client_key(8, &[1]);
    open(&mut port, &forge(8, guest(8, 9).endpoint(), (1 << 56) - 1)).unwrap();
    let flood = (100..).map(|number| ClientSeal::new(session(number), &flooder, Cipher::Aegis));
    let admitted = flood
        .take(2 * (READY_KEYS_MAX + RETIRED_SENDERS_MAX))
        .map_while(|mut client| open(&mut port, &ping(&mut client)).ok());
    assert!(
        (RETIRED_SENDERS_MAX..=READY_KEYS_MAX + RETIRED_SENDERS_MAX).contains(&admitted.count())
    );

    assert!(open(&mut port, &late).is_ok(), "the member still has its window");
    assert!(open(&mut port, &ping(&mut guest(6, 5))).is_ok());
    assert_eq!(open(&mut port, &recorded), Err(DropReason::Replayed));
    let mut newcomer = guest(7, 6);
    let mut resume = answer(&mut port, NOW, &ping(&mut newcomer));
    assert_eq!(counter(&resume), 1);
    assert_eq!(newcomer.open(&mut resume), Ok(FromNode::Resumed));
    assert!(open(&mut port, &ping(&mut newcomer)).is_ok());
    assert!(open(&mut port, &ping(&mut bystander)).is_ok());
}

#[test]
fn a_guest_moves_to_its_next_line_when_a_cluster_key_is_removed() {
    let (mut port, mut client) = (port(1, 0, &[1, 2]), guest(7, 9));
    let (name, _) = open(&mut port, &ping(&mut client)).unwrap();
    let renewed: Keyring =
        keys(&[1, 2]).renew_client_key(&client_key(7, &[1])).unwrap().parse().unwrap();
    assert!(!client.is_renamed_by(&renewed));
    client.set_keys(&renewed);

    port.set_keys(&keys(&[2]));
    assert!(hears(&mut client, &reply(&mut port, name, b"pong")));
    let mut sent: Vec<_> = (0..4).map(|_| ping(&mut client)).collect();
    sent.insert(2, client.hello());
    for datagram in sent {
        assert_eq!(client.open(&mut answer(&mut port, NOW, &datagram)), Ok(FromNode::HelloAgain));
    }
    let mut welcome = answer(&mut port, NOW, &client.hello());
    assert_eq!(client.open(&mut welcome), Ok(FromNode::Welcome));
    assert_eq!(open(&mut port, &ping(&mut client)), Ok((name, Role::Guest)));

    port.set_keys(&keys(&[3]));
    for expected in [FromNode::HelloAgain, FromNode::Refused(Refusal::WrongClientKey)] {
        let mut notice = answer(&mut port, NOW, &client.hello());
        assert_eq!(client.open(&mut notice), Ok(expected));
    }
}

#[test]
fn a_client_key_that_comes_back_repeats_no_name() {
    let mut client = guest(7, 9);
    let first = client.endpoint();
    client.set_keys(&client_key(8, &[1]));
    client.set_keys(&client_key(7, &[1]));
    assert_ne!(client.endpoint(), first);
    assert!(open(&mut port(1, 0, &[1]), &ping(&mut client)).is_ok());
}

#[test]
fn a_client_key_file_holds_one_whole_key_and_nothing_else() {
    let own = key_file(7, &[1, 2]);
    let parsed = client_key(7, &[1, 2]);
    assert!(parsed.is_client() && !keys(&[1]).is_client());
    assert!(parsed.fingerprints().eq(keys(&[1, 2]).fingerprints()));
    for other in [key_file(8, &[3]), Keyring::format_key([3; 32])] {
        assert_eq!(Keyring::parse(format!("{own}\n{other}")), Err(KeyFileError::Mixed { line: 3 }));
    }
    let cut = Keyring::parse(&own[..own.len() - 2]);
    assert_eq!(cut, Err(KeyFileError::DamagedClientKey { line: 2 }));
    assert_eq!(parsed.issue_client_key([0; 8]), Err(KeyFileError::ClientKey));
    assert_eq!(keys(&[1]).renew_client_key(&disguised(8, 7)), Err(KeyFileError::NotIssued));
}
