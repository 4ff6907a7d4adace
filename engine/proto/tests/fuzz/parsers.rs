//! The parsers that stand alone.

use ringway_proto::{
    Contact, Endpoint, Id, Name, Session, Time,
    control::tables::filter::Filter,
    data::gateway::statsd,
    seal::{Cipher, ClientPort, ClientSeal, FromNode, Keyring, Layer, Link, LinkConfig, Versions},
};

use crate::{
    for_seeds, frugally, keys,
    mutate::{Corpus, noise},
};

/// Gives `check` damaged copies of the samples.
fn fuzz(samples: &[impl AsRef<[u8]>], mut check: impl FnMut(&[u8])) {
    for_seeds(20, |rng| {
        let mut corpus = Corpus::default();
        samples.iter().for_each(|sample| corpus.add(rng, sample.as_ref()));
        for _ in 0..500 {
            let sample = corpus.pick(rng);
            let input =
                if rng.u8(..16) == 0 { noise(rng, 2000) } else { corpus.mutate(rng, sample) };
            frugally(|| check(&input));
        }
    });
}

#[test]
fn statsd_lines() {
    let samples = [
        "a:1|c\nb;x:2\r\n",
        "a.name.that.fills.more.than.two.blocks :1|c\n\tno.value.and.a.line.of.some.length",
        "a:1|c\nreq,a=1,b=2:1|c\r\n\nreq;a=1:3:4.5|d|@0.1|#url:x:80,env:a\n",
        "req#a=1,b=2:1|c\nreq[a=1,b=2]:1|c\nr[a=1]eq:1|c\n",
        "_sc|db.up|2|#env:a|m:down\n_e{5,2}:café|ok\n \n_e{",
    ];
    fuzz(&samples, |datagram| {
        let expected = datagram.split(|&byte| byte == b'\n');
        let expected = expected.filter(|line| !line.iter().all(u8::is_ascii_whitespace));
        let expected = expected.map(|line| line.strip_suffix(b"\r").unwrap_or(line));
        let expected = expected.map(|line| (statsd::id(line), line));
        assert!(statsd::lines(datagram).eq(expected));
    });
}

#[test]
fn key_files() {
    let key = Keyring::format_key([0xab; 32]);
    let samples = [format!("\u{feff}# é\r\n{key} # new\n\n {}\n", Keyring::format_key([1; 32]))];
    fuzz(&samples, |file| match Keyring::parse(file) {
        Ok(keys) => assert!(keys.count() > 0),
        Err(error) => assert!(!error.to_string().contains("abab")),
    });
}

#[test]
fn names_and_ids() {
    let samples =
        ["nœud-1.example:7420".into(), Id::MAX.to_string(), "a\u{202e}\"\n\x1b[2J".into()];
    fuzz(&samples, |bytes| {
        let text = String::from_utf8_lossy(bytes);
        if let Ok(name) = text.parse::<Name>() {
            let is_markup = |c: char| "\"'\\<>&{}=,\u{202e}".contains(c);
            assert!(!name.as_str().contains(|c: char| c.is_control() || c.is_whitespace()));
            assert!(!name.as_str().contains(is_markup));
        }
        if let Ok(id) = text.parse::<Id>() {
            assert_eq!(id.to_string(), text.to_lowercase());
        }
    });
}

#[test]
fn filters() {
    let mut rng = fastrand::Rng::with_seed(1);
    let entries: Vec<u64> = (0..200).map(|_| rng.u64(..)).collect();
    let samples = [0, 3, 100, 200].map(|online| {
        let (online, offline) = entries.split_at(online);
        Filter::build(online, offline).encode()
    });
    fuzz(&samples, |bytes| {
        if let Ok(filter) = Filter::decode(bytes) {
            assert_eq!(filter.online(&entries).len(), entries.len());
        }
    });
}

/// Without the key, no change to a recorded datagram opens, leaves state or earns a longer answer.
#[test]
fn handshakes_and_envelopes() {
    let link = |session| {
        Link::new(LinkConfig {
            session: Session(session),
            port: 7420,
            cluster_name: "ringway".parse().unwrap(),
            keys: keys(),
            datagram_bytes: 512,
            versions: Versions::CURRENT,
        })
    };
    let (now, address) = (Time::ZERO, "127.0.0.1:7420".parse().unwrap());
    let (mut sender, mut receiver) = (link(1), link(2));
    sender.send(now, Contact::from(address), b"hello", Layer::Ring);
    for size in [5, 600] {
        let to = Contact { address, session: Some(Session(2)) };
        sender.send(now, to, &vec![1; size], Layer::Ring);
    }
    let mut samples: Vec<_> =
        std::iter::from_fn(|| Some(sender.poll_transmit()?.datagram)).collect();

    let mut port = ClientPort::new(Endpoint { session: Session(2), shard: 0 }, 1, &keys());
    let mut client = ClientSeal::new(Session(3), &keys(), Cipher::Aegis);
    port.open(now, &mut client.hello()).unwrap();
    let welcome = port.take_answer().unwrap().to_vec();
    samples.extend([client.hello(), welcome.clone()]);
    client.open(&mut welcome.clone()).unwrap();
    let (mut request, mut reply) = (vec![0; 50], vec![0; 50]);
    client.seal_for(Endpoint { session: Session(2), shard: 0 }, &mut request);
    port.seal(Endpoint { session: Session(3), shard: 0 }, &mut reply).unwrap();
    samples.extend([request, reply]);
    let port_tables = port.occupancy();

    fuzz(&samples, |datagram| {
        if samples.iter().any(|sample| sample == datagram) {
            return;
        }
        assert!(receiver.handle_datagram(now, address, &mut datagram.to_vec()).is_err());
        assert!(receiver.poll_transmit().is_none_or(|out| out.datagram.len() <= datagram.len()));
        assert!(receiver.occupancy().iter().all(|table| table.len == 0));

        assert!(port.open(now, &mut datagram.to_vec()).is_err());
        assert!(port.take_answer().is_none_or(|answer| answer.len() <= datagram.len()));
        assert_eq!(port.occupancy(), port_tables);

        let mut copy = datagram.to_vec();
        assert!(!matches!(client.open(&mut copy), Ok(FromNode::Body(..) | FromNode::Welcome)));
    });
}
