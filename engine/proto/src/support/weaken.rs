//! Breaks one rule at a time, so that the checks can show that they would notice.
//!
//! Without the `weaken` feature there is no switch, and `weakened!` is the constant `false`.

#[cfg(feature = "weaken")]
pub use switch::Weakening;
#[cfg(feature = "weaken")]
pub use switch::current;
#[cfg(feature = "weaken")]
pub use switch::set;

/// Whether this thread runs with the named weakening.
#[cfg(feature = "weaken")]
macro_rules! weakened {
    ($name:ident) => {
        $crate::support::weaken::current() == Some($crate::support::weaken::Weakening::$name)
    };
}

#[cfg(not(feature = "weaken"))]
macro_rules! weakened {
    ($name:ident) => {
        false
    };
}

pub(crate) use weakened;

#[cfg(feature = "weaken")]
mod switch {
    use std::cell::Cell;

    macro_rules! weakenings {
        ($($name:ident $rule:literal $what:literal,)*) => {
            /// One rule of the fence layer, broken.
            #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
            pub enum Weakening {
                $(#[doc = $what] $name,)*
            }

            impl Weakening {
                /// Every weakening.
                pub const ALL: &[Weakening] = &[$(Weakening::$name,)*];

                /// The rule that it breaks.
                pub fn rule(self) -> &'static str {
                    match self { $(Weakening::$name => $rule,)* }
                }

                /// What goes wrong, for people.
                pub fn description(self) -> &'static str {
                    match self { $(Weakening::$name => $what,)* }
                }
            }
        };
    }

    weakenings! {
        HoldEqualsLease "H" "a hold lasts no longer than a lease",
        WipedDiskKeepsSeat "A1" "a wiped disk keeps its seat",
        CloneKeepsSeat "A1" "a copied disk keeps its seat at another address",
        NoSilenceAfterStart "A2" "a restarted arbiter answers at once",
        OldRosterGranted "A3" "claims under an old roster are granted",
        AdoptionDropsHolds "A3" "a new roster empties the table of holds",
        NoSeqCheck "A4" "overtaken claims are obeyed",
        HolderIsNode "A5" "holds belong to the node, not to its process",
        NoCeiling "A6" "the epoch ceiling is not stored",
        LeaseFromReceipt "N1" "a lease counts from the grant's arrival",
        HalfIsMajority "N2" "half of the seats pass for a majority",
        SeatCountsTwice "N2" "a repeated grant counts again",
        AnyGrantCovers "N2" "a refusal counts as a grant",
        OldIncarnationGrant "N2" "a grant to an earlier process counts",
        EpochFromOneGrant "N3" "the epoch comes from a single grant",
        EpochSurvivesLapse "N3" "a key keeps its epoch through a lapse",
        ServeBeforeConfirmation "N4" "an epoch is served before it is recorded",
        ConfirmWithoutCover "N4" "a seat that refused a key confirms its epoch",
        FlightsNotCut "N5" "a released key stays in the claims in flight",
        NoCheckBeforeHandler "N6" "the clock is not checked before the handler",
        NoCheckBeforeReply "N6" "the lease is not checked before the reply",
        DeafKeepsClaiming "N7" "a deaf node keeps claiming",
        NoTieBreak "N8" "split grants are never given up",
        VotesNotSynced "C1" "votes are not stored",
        AcceptedIgnored "C1" "a proposer ignores accepted proposals",
        TwoSeatsInOneStep "C2" "two seats change in one step",
        NoWaitOnNewRoster "C3" "a seat votes as soon as it has a roster",
        NoFloor "C4" "a new roster has no epoch floor",
        RecoverWithoutWait "recover" "a recovery does not wait for old leases",
        RecoverInSameGeneration "recover" "a recovery does not raise the epochs",
    }

    thread_local! {
        static CURRENT: Cell<Option<Weakening>> = const { Cell::new(None) };
    }

    /// Applies `weakening` to all protocol code on this thread, until the next call.
    pub fn set(weakening: Option<Weakening>) {
        CURRENT.set(weakening);
    }

    /// The weakening in force on this thread.
    pub fn current() -> Option<Weakening> {
        CURRENT.get()
    }
}
