//! Whose turn it is to read a client's datagrams and to flush its calls.
//!
//! | Who | When |
//! |---|---|
//! | the *leader*, a blocked thread that sleeps on the descriptor | whenever a thread blocks |
//! | the *steward*, a future that has been woken for the purpose | after the tasks that replies have woken, so that their next calls leave together |
//! | the timer thread | when nobody else has within [`BACKSTOP`], and for pushes and repairs |
//!
//! While only futures wait, the timer thread watches the descriptor and appoints a steward, so that
//! the replies are read, and their tasks woken, on the executor's own thread.

use std::task::Waker;

use ringway_proto::Time;

use super::{link::Link, slots::SlotId};
use crate::{
    io::clock,
    limits::BACKSTOP,
    timer::{Alarm, Watch},
};

pub(super) struct Rota {
    /// When the leader will wake at the latest, if there is one.
    leader: Option<Time>,
    pub steward: Option<SlotId>,
    watch: Watch,
    /// When the timer thread takes over what has been left undone.
    backstop: Time,
    alarm: Option<Alarm>,
    on_alarm: Waker,
}

impl Rota {
    pub(super) fn new(mut watch: Watch, on_readable: Waker, on_alarm: Waker) -> Rota {
        watch.set_waker(on_readable);
        Rota { leader: None, steward: None, watch, backstop: Time::NEVER, alarm: None, on_alarm }
    }

    pub(super) fn has_leader(&self) -> bool {
        self.leader.is_some()
    }

    /// Whether a datagram that arrives now will wake somebody.
    #[inline]
    pub(super) fn is_watched(&self) -> bool {
        self.has_leader() || self.watch.is_armed()
    }

    /// Whether a task that is about to run will serve, or appoint a steward.
    #[inline]
    pub(super) fn is_with_tasks(&self, link: &Link) -> bool {
        self.steward.is_some() || link.ends.slots.has_roused_tasks()
    }

    pub(super) fn lead(&mut self, until: Time) {
        self.watch.set_armed(false);
        (self.leader, self.backstop) = (Some(until), Time::NEVER);
    }

    pub(super) fn stop_leading(&mut self) {
        self.leader = None;
    }

    /// Reads and flushes. A leader is left its datagrams, since nothing else would wake it.
    pub(super) fn serve(&mut self, link: &mut Link) {
        self.backstop = Time::NEVER;
        if self.has_leader() { link.flush() } else { link.exchange() }
    }

    /// Sees to it that whatever the link needs next will be done.
    pub(super) fn cover(&mut self, link: &Link) {
        let is_with_tasks = self.is_with_tasks(link);
        // A thread that has been woken is sure to come by here.
        let is_with_threads = self.has_leader() || link.ends.slots.has_roused_threads();
        if !is_with_threads && !is_with_tasks && link.is_awaited() {
            self.watch.set_armed(true);
        }
        let is_read = is_with_threads || self.watch.is_armed();
        let is_unread = !is_read && (link.is_busy() || link.is_awaited());
        if !(link.has_unsent() || is_unread || is_with_tasks) {
            self.backstop = Time::NEVER;
        } else if self.backstop == Time::NEVER {
            self.backstop = clock::now() + BACKSTOP;
        }
        let is_leaders = self.leader.is_some_and(|until| until <= link.due());
        let at = if is_leaders { self.backstop } else { self.backstop.min(link.due()) };
        // An alarm that is early stays, so a deadline that keeps receding costs no system call.
        if at < self.alarm.as_ref().map_or(Time::NEVER, Alarm::at) {
            self.alarm = Some(Alarm::new(at, &self.on_alarm));
        }
    }

    /// Passes the steward's duties to another future, if one waits and they need doing.
    pub(super) fn hand_on(&mut self, link: &mut Link) {
        self.steward = None;
        if !self.is_with_tasks(link) && (link.has_unsent() || !self.is_watched()) {
            self.steward = link.ends.slots.wake_a_task();
        }
        self.cover(link);
    }

    /// For the timer thread.
    pub(super) fn on_readable(&mut self, link: &mut Link) {
        self.watch.note_fired();
        if !self.has_leader() && !self.is_with_tasks(link) {
            self.steward = link.ends.slots.wake_a_task();
            if self.steward.is_none() {
                self.take_over(link);
            }
        }
        self.cover(link);
    }

    /// For the timer thread.
    pub(super) fn on_alarm(&mut self, link: &mut Link) {
        self.alarm = None;
        if self.backstop.min(link.due()) <= clock::now() {
            self.take_over(link);
        }
        self.cover(link);
    }

    fn take_over(&mut self, link: &mut Link) {
        self.steward = None;
        link.ends.slots.forget_roused_tasks();
        self.serve(link);
        if !self.has_leader() && !self.is_with_tasks(link) && link.is_busy() {
            self.watch.set_armed(true);
        }
    }
}
