//! Recovery from the loss of most seats.

use ringway_proto::{
    Contact,
    control::lease::{LeaseBody, Presence, RecoverError},
    limits::lease::ROLL_CALL,
};

use crate::{
    desk::{Desk, HOLD, TIMING, address, ms},
    net::Net,
};

fn start(net: &mut Net, node: usize, generation: Option<u16>) {
    let members: Vec<Contact> = (0..net.nodes.len()).map(|node| address(node).into()).collect();
    net.call(node, |fence, now| fence.recover(now, &members, generation));
}

fn outcome(net: &mut Net, node: usize) -> Option<Result<(), RecoverError>> {
    net.nodes[node].as_mut()?.poll_recovered()
}

#[test]
fn survivors_serve_again_in_a_new_generation() {
    for (given, generation) in [(None, 1), (Some(6), 7)] {
        let mut net = Net::grown(8);
        net.seats().into_iter().for_each(|node| net.kill(node));
        net.run(ms(20_000));
        let survivors = net.running();
        assert!(survivors.iter().all(|&node| !net.serves(node)));

        start(&mut net, survivors[0], given);
        net.run_until(ROLL_CALL + HOLD + ms(500), Net::all_serve);
        assert_eq!(outcome(&mut net, survivors[0]), Some(Ok(())));
        assert_eq!(net.fence(survivors[1]).served()[0].epoch.0 >> 48, generation);
        net.run_until(ms(5000), |net| net.seats().len() == 3);
    }
}

#[test]
fn the_old_leases_end_before_the_new_roster_starts() {
    let mut net = Net::grown(3);
    start(&mut net, 1, None);
    net.run_until(ms(500), |net| net.seats().is_empty());
    let ends = (0..3).map(|node| net.fence(node).served()[0].until).max().unwrap();
    net.run_until(ms(3000), |net| net.seats() == [1]);
    assert!(net.now > ends);
}

#[test]
fn two_recoveries_at_once_do_not_both_succeed() {
    let mut net = Net::grown(3);
    start(&mut net, 1, None);
    start(&mut net, 2, None);
    net.run(ms(10_000));
    let outcomes = [outcome(&mut net, 1), outcome(&mut net, 2)];
    assert!(outcomes.contains(&Some(Err(RecoverError::Rival))), "{outcomes:?}");
}

#[test]
fn a_node_that_answers_and_then_falls_silent_stops_the_recovery() {
    let mut desk = Desk::new(&[1, 2, 3]);
    desk.call(|fence, now| fence.recover(now, &[], None));
    desk.tell(
        2,
        LeaseBody::Present(Presence { is_recovering: false, has_stored: true, longest: TIMING }),
    );
    desk.wait(ROLL_CALL * 2);
    assert_eq!(desk.fence.poll_recovered(), Some(Err(RecoverError::Vanished(address(2)))));
}

#[test]
fn the_last_generation_has_no_successor() {
    let mut desk = Desk::new(&[0]);
    desk.call(|fence, now| fence.recover(now, &[], Some(u16::MAX)));
    assert_eq!(desk.fence.poll_recovered(), Some(Err(RecoverError::Exhausted)));
    assert!(desk.fence.is_arbiter());
}

#[test]
fn the_seats_of_a_roster_learnt_on_the_way_are_called_too() {
    let mut desk = Desk::new(&[1, 2, 3]);
    desk.call(|fence, now| fence.recover(now, &[], None));
    desk.tell(2, LeaseBody::Roster(desk.roster(5, &[2, 8, 9])));
    desk.wait(ms(500));
    assert!(desk.sent.contains(&(9, LeaseBody::RollCall)));
}
