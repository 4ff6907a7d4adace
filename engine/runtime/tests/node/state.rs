//! State that moves with its keys.

use ringway::{
    Builder, Consistency, Event, Events, Message, Node, STATE_BYTES_MAX, State, StateLoss, stateful,
};

use crate::{
    key_of,
    support::{PATIENCE, TestNode, agree, builder, cluster, settle},
};

fn join(seed: &Node, builder: Builder) -> TestNode {
    let node = TestNode::start(builder.join(seed.addresses().advertised));
    node.wait_ready(PATIENCE).unwrap();
    node
}

#[track_caller]
fn all_count(entry: &Node, count: u64) {
    let client = entry.client().with_timeout(PATIENCE);
    let replies = client.request_many((0..20_000).map(|key| (format!("key:{key}"), "")));
    for reply in replies.iter() {
        assert_eq!(reply.unwrap().payload, count.to_string().as_bytes());
    }
}

#[test]
fn counts_stay_exact_between_nodes_with_different_shards() {
    for consistency in [Consistency::Exclusive, Consistency::Available] {
        let node = |name, shards| builder(name).counter().consistency(consistency).shards(shards);
        let [a] = cluster([node("a", 2)]);
        all_count(&a, 1);
        let b = join(&a, node("b", 3));
        all_count(&a, 2);
        let c = join(&a, node("c", 1));
        all_count(&b, 3);
        agree(&[&a, &b, &c]);
        a.start_leaving();
        all_count(&b, 4);
        b.leave().unwrap();
        all_count(&c, 5);
        let shard = &c.metrics().unwrap().shards[0];
        assert!(shard.state.keys_taken >= 20_000 && shard.state.losses == 0, "{shard:?}");
    }
}

/// A key's first payload, which also says how its state misbehaves.
#[derive(Default)]
struct Note(String);

impl State for Note {
    fn save(&self, out: &mut Vec<u8>) {
        assert_ne!(self.0, "panics");
        out.extend(self.0.bytes());
        match self.0.as_str() {
            "largest" => out.resize(STATE_BYTES_MAX, b' '),
            "too large" => out.resize(STATE_BYTES_MAX + 1, b' '),
            _ => {}
        }
    }

    fn restore(bytes: &[u8]) -> Option<Note> {
        let text = str::from_utf8(bytes).ok()?.trim_end();
        (text != "unusable").then(|| Note(text.into()))
    }
}

/// Answers with the key's note, or `lost`, or `new`.
fn notes(name: &str) -> Builder {
    builder(name).handler(|_| {
        stateful(|Note(note): &mut Note, message: Message| {
            let reply = match note.is_empty() {
                false => note.clone(),
                true if message.is_state_lost() => "lost".into(),
                true => "new".into(),
            };
            if note.is_empty() {
                *note = String::from_utf8_lossy(message.payload()).into();
            }
            message.reply(reply);
        })
    })
}

fn ask(entry: &Node, key: &str, note: &str) -> String {
    let reply = entry.client().with_timeout(PATIENCE).request(key, note).unwrap();
    String::from_utf8(reply.payload.to_vec()).unwrap()
}

fn keys_lost(events: &mut Events) -> Vec<(String, StateLoss)> {
    let lost = std::iter::from_fn(|| events.try_recv().ok()).filter_map(|event| match event {
        Event::KeyStateLost { key, reason, .. } => Some((String::from_utf8(key).unwrap(), reason)),
        _ => None,
    });
    lost.collect()
}

#[test]
fn a_state_that_cannot_move_is_reported_by_name_and_harms_no_other() {
    let [a, b] = cluster([notes("a"), notes("b")]);
    let texts = ["plain", "largest", "too large", "panics", "unusable", ""];
    let keys = texts.map(|text| key_of(&b, 0, text));
    keys.iter().zip(texts).for_each(|(key, text)| assert_eq!(ask(&a, key, text), "new"));
    let [mut at_taker, mut at_giver] = [&a, &b].map(|node| node.events().unwrap());
    b.leave().unwrap();

    let found = keys.each_ref().map(|key| ask(&a, key, ""));
    assert_eq!(found, ["plain", "largest", "lost", "lost", "lost", "new"]);
    let mut unsent = keys_lost(&mut at_giver);
    unsent.sort_by_key(|(key, _)| key.clone());
    assert_eq!(
        unsent,
        [(keys[3].clone(), StateLoss::Unsaved), (keys[2].clone(), StateLoss::TooLarge)]
    );
    assert_eq!(keys_lost(&mut at_taker), [(keys[4].clone(), StateLoss::Unusable)]);
}

#[test]
fn after_a_crash_every_key_of_the_range_is_told_wherever_it_goes() {
    let [a, b] = cluster([notes("a"), notes("b")]);
    let [kept, unused] = ["kept", "unused"].map(|family| key_of(&a, 0, family));
    let [noted, untouched] = ["noted", "untouched"].map(|family| key_of(&b, 0, family));
    for key in [&kept, &noted, &untouched] {
        assert_eq!(ask(&a, key, "note"), "new");
    }
    b.abort();
    settle(&[&a]);
    assert_eq!(ask(&a, &noted, "again"), "lost");

    let c = join(&a, notes("c"));
    settle(&[&a, &c]);
    a.leave().unwrap();
    let found = [kept, unused, noted, untouched].map(|key| ask(&c, &key, ""));
    assert_eq!(found, ["note", "new", "again", "lost"]);
}

#[test]
fn a_handler_without_state_in_between_loses_it_and_none_comes_back() {
    let [a] = cluster([notes("a")]);
    let keys: Vec<_> = (0..200).map(|key| format!("key:{key}")).collect();
    keys.iter().for_each(|key| assert_eq!(ask(&a, key, "note"), "new"));
    let b = join(&a, builder("b"));
    settle(&[&a, &b]);
    let have_moved: Vec<_> = keys.iter().map(|key| ask(&a, key, "echo") == "echo").collect();
    b.leave().unwrap();
    for (key, &has_moved) in keys.iter().zip(&have_moved) {
        assert_eq!(ask(&a, key, ""), if has_moved { "lost" } else { "note" });
    }
    assert!(have_moved.contains(&true));
}
