//! What one node makes of the events that it hears, and what it passes on.

use std::sync::Arc;

use ringway_proto::{
    Id, Member, Point, Time,
    control::tables::{Life, Listing, News, TableConfig, TableMessage, Tables},
};

use crate::net::{member, millis};

/// Node 0, which hears from node 255 and passes on to node 1.
struct Relay {
    tables: Tables,
    now: Time,
}

fn node(number: usize) -> Member {
    member(number, Id::from_prefix((number as u64) << 56))
}

fn life(starts: u32) -> Life {
    Life { starts, returns: 0 }
}

fn online(number: usize, starts: u32, moves: u32) -> News {
    let Member { peer, name, range } = node(number);
    News::Online(Arc::new(Listing::new(peer, name, Point(range.start), life(starts), moves)))
}

fn gone(number: usize, starts: u32) -> News {
    News::Gone { id: node(number).peer.id, life: life(starts) }
}

impl Relay {
    fn new() -> Relay {
        let mut tables = Tables::new(Time::ZERO, TableConfig::default(), 1, None);
        tables.set_leaves(Time::ZERO, &[node(1), node(255)]);
        tables.join(Time::ZERO, node(0), 1, None);
        let mut relay = Relay { tables, now: Time::ZERO };
        relay.hear(&[online(1, 1, 0), online(255, 1, 0)]);
        relay.wait(100);
        relay.wait(100);
        relay
    }

    /// Returns the reports that node 1 gets at once.
    fn hear(&mut self, events: &[News]) -> Vec<Vec<News>> {
        self.tables.handle(self.now, node(255).peer.contact(), TableMessage::Report(events.into()));
        self.wait(0)
    }

    fn wait(&mut self, span: u64) -> Vec<Vec<News>> {
        self.now = self.now + millis(span);
        self.tables.handle_timeout(self.now);
        let reports =
            std::iter::from_fn(|| self.tables.poll_transmit()).filter_map(|sent| match sent {
                (to, TableMessage::Report(events)) if to == node(1).peer.contact() => {
                    Some(events.to_vec())
                }
                _ => None,
            });
        reports.collect()
    }

    fn lists(&self, number: usize) -> bool {
        self.tables.members().iter().any(|member| member.peer == node(number).peer)
    }
}

#[test]
fn the_newest_version_wins_and_older_ones_stop() {
    let mut relay = Relay::new();
    let steps = [
        (online(9, 2, 3), true, true),
        (online(9, 2, 3), false, true),
        (gone(9, 1), false, true),
        (gone(9, 2), true, false),
        (online(9, 2, 4), false, false),
        (gone(9, 3), false, false),
        (online(9, 3, 0), false, false),
        (online(9, 4, 0), true, true),
    ];
    for (event, is_passed_on, is_listed) in steps {
        let passed = relay.hear(std::slice::from_ref(&event));
        assert_eq!((!passed.is_empty(), relay.lists(9)), (is_passed_on, is_listed), "{event:?}");
        relay.wait(50);
    }
}

#[test]
fn events_share_a_report_and_a_snapshot_with_leaves_first() {
    let mut relay = Relay::new();
    assert_eq!(relay.hear(&[online(9, 1, 0)]), [[online(9, 1, 0)]]);
    let serial = relay.tables.serial();
    for event in [online(5, 1, 0), online(6, 1, 0), gone(9, 1)] {
        assert!(relay.hear(&[event]).is_empty());
    }
    assert!(relay.wait(49).is_empty());
    assert_eq!(relay.wait(1), [[gone(9, 1), online(5, 1, 0), online(6, 1, 0)]]);
    assert_eq!(relay.tables.serial(), serial + 1);
}

#[test]
fn a_leave_cancels_an_unsent_join_but_not_at_the_announcer() {
    for is_announcer in [false, true] {
        let mut relay = Relay::new();
        relay.hear(&[online(5, 1, 0)]);
        relay.hear(&[online(9, 1, 0)]);
        if is_announcer {
            relay.tables.announce_gone(relay.now, node(9).peer);
        } else {
            relay.hear(&[gone(9, 1)]);
        }
        assert_eq!(relay.wait(50).concat().contains(&gone(9, 1)), is_announcer);
        assert!(!relay.lists(9));
    }
}

#[test]
fn a_node_that_hears_itself_called_gone_announces_a_later_life() {
    let mut relay = Relay::new();
    let reports = relay.hear(&[gone(0, 7)]).concat();
    let later = Life { starts: 7, returns: 1 };
    assert!(matches!(&reports[..], [News::Online(me)] if me.life == later), "{reports:?}");
    assert!(relay.lists(0));
}
