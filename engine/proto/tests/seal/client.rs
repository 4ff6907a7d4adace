use ringway_proto::{
    DropReason, Endpoint, Time,
    seal::{Cipher, ClientPort, ClientSeal, FromNode, Refusal, Sealer, is_sealed_client},
    wire::client,
};

use crate::{counter, endpoint, keys, millis, session, with_room};

pub fn port(node: u64, shard: u8, ring: &[u8]) -> ClientPort {
    ClientPort::new(endpoint(node, shard), 2, &keys(ring))
}

/// What the port answers, after checking that this is no larger than the question.
pub fn answer(port: &mut ClientPort, now: Time, question: &[u8]) -> Vec<u8> {
    assert!(!matches!(port.open(now, &mut question.to_vec()), Ok(Some(_))));
    let answer = port.take_answer().unwrap().to_vec();
    assert!(answer.len() <= question.len());
    answer
}

fn connect(port: &mut ClientPort, now: Time, ring: &[u8]) -> ClientSeal {
    let mut client = ClientSeal::new(session(9), &keys(ring), Cipher::Aegis);
    let mut welcome = answer(port, now, &client.hello());
    assert_eq!(client.open(&mut welcome), Ok(FromNode::Welcome));
    client
}

/// `body` with the room that `client` needs around it.
pub fn with_overhead(client: &ClientSeal, body: &[u8]) -> Vec<u8> {
    let (before, after) = client.overhead();
    [&vec![0; before], body, &vec![0; after]].concat()
}

fn seal(client: &mut ClientSeal, shard: u8, body: &[u8]) -> Vec<u8> {
    let mut datagram = with_overhead(client, body);
    let (session, _) = client.node().unwrap();
    client.seal_for(Endpoint { session, shard }, &mut datagram);
    datagram
}

pub fn reply(port: &mut ClientPort, to: Endpoint, body: &[u8]) -> Vec<u8> {
    let mut datagram = with_room(body);
    port.seal(to, &mut datagram).unwrap();
    datagram
}

#[test]
fn a_client_reaches_every_shard_after_one_stateless_handshake() {
    let mut shards = [port(1, 0, &[1]), port(1, 1, &[1])];
    let mut client = connect(&mut shards[0], millis(5), &[1]);
    assert_eq!(client.node(), Some((session(1), 2)));
    assert!(shards[0].occupancy().iter().all(|table| table.len == 0));

    let request = seal(&mut client, 1, b"ping");
    assert_eq!(request[1], 1);
    let mut copy = request.clone();
    let (from, _, body) = shards[1].open(millis(6), &mut copy).unwrap().unwrap();
    assert_eq!((from, &*body), (endpoint(9, 0), &b"ping"[..]));
    assert_eq!(shards[1].open(millis(6), &mut request.clone()), Err(DropReason::Replayed));
    assert_eq!(shards[0].open(millis(6), &mut request.clone()), Err(DropReason::BadSeal));

    for (index, shard) in (0..).zip(&mut shards) {
        let reply = reply(shard, from, b"pong");
        let mut pong = *b"pong";
        let expected = FromNode::Body(endpoint(1, index), &mut pong);
        assert_eq!(client.open(&mut reply.clone()), Ok(expected));
        assert_eq!(client.open(&mut reply.clone()), Err(DropReason::Replayed));
    }
}

#[test]
fn plain_and_peer_datagrams_do_not_pass() {
    let mut port = port(1, 0, &[1]);
    let mut plain = [&client::header(0)[..], &[0; 60]].concat();
    assert!(!is_sealed_client(&plain));
    assert_eq!(port.open(millis(0), &mut plain), Err(DropReason::Unsealed));

    let mut for_data_port = with_room(b"frames");
    Sealer::new(endpoint(9, 0), &keys(&[1])).seal(endpoint(1, 0), &mut for_data_port);
    assert!(port.open(millis(0), &mut for_data_port).is_err());
    assert_eq!(port.take_answer(), None);
}

#[test]
fn a_wrong_key_is_named() {
    let mut client = ClientSeal::new(session(9), &keys(&[2]), Cipher::Aegis);
    let mut notice = answer(&mut port(1, 0, &[1]), millis(0), &client.hello());
    assert_eq!(client.open(&mut notice), Ok(FromNode::Refused(Refusal::WrongKey)));
    let mut other = ClientSeal::new(session(8), &keys(&[1]), Cipher::Aegis);
    assert!(other.open(&mut notice).is_err());
}

#[test]
fn a_client_with_only_the_old_key_is_answered_under_it() {
    let mut port = port(1, 0, &[2, 1]);
    let mut client = connect(&mut port, millis(0), &[1]);
    assert!(port.open(millis(0), &mut seal(&mut client, 0, b"ping")).is_ok());
    assert!(client.open(&mut reply(&mut port, endpoint(9, 0), b"pong")).is_ok());
}

#[test]
fn a_restarted_node_takes_no_old_datagram_and_is_found_again() {
    let (mut old, mut new) = (port(1, 0, &[1]), port(2, 0, &[1]));
    let mut client = ClientSeal::new(session(9), &keys(&[1]), Cipher::Aegis);
    let mut old_welcome = answer(&mut old, millis(0), &client.hello());
    assert_eq!(client.open(&mut old_welcome), Ok(FromNode::Welcome));

    let mut notice = answer(&mut new, millis(1), &seal(&mut client, 0, b"ping"));
    assert_eq!(client.open(&mut notice), Ok(FromNode::HelloAgain));
    let mut welcome = answer(&mut new, millis(1), &client.hello());
    assert_eq!(client.open(&mut welcome), Ok(FromNode::Welcome));
    assert_eq!(client.open(&mut old_welcome), Err(DropReason::Replayed));
    assert!(matches!(new.open(millis(2), &mut seal(&mut client, 0, b"ping")), Ok(Some(_))));
}

#[test]
fn datagrams_cross_a_change_of_key_in_any_order() {
    let mut port = port(1, 0, &[1]);
    let mut client = connect(&mut port, Time::from_nanos(((1 << 23) - 3) << 6), &[1]);
    let sent: Vec<_> = (0..4).map(|_| seal(&mut client, 0, b"ping")).collect();
    assert_eq!(counter(&sent[2]), 1 << 23);
    for index in [0, 2, 1, 3] {
        assert!(port.open(millis(600), &mut sent[index].clone()).is_ok());
        assert_eq!(port.open(millis(600), &mut sent[index].clone()), Err(DropReason::Replayed));
    }
}

#[test]
fn a_port_that_is_kept_to_aes_gcm_names_that_to_an_aegis_client() {
    let mut port = port(1, 0, &[1]).with_cipher(Cipher::AesGcm);
    let mut client = connect(&mut port, millis(0), &[1]);
    let mut notice = answer(&mut port, millis(0), &seal(&mut client, 0, b"ping"));
    assert_eq!(client.open(&mut notice), Ok(FromNode::Refused(Refusal::WrongCipher)));

    let mut client = ClientSeal::new(session(8), &keys(&[1]), Cipher::AesGcm);
    let mut welcome = answer(&mut port, millis(0), &client.hello());
    client.open(&mut welcome).unwrap();
    assert!(matches!(port.open(millis(0), &mut seal(&mut client, 0, b"ping")), Ok(Some(_))));
}
