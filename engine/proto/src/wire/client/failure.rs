//! How a request can fail.

macro_rules! failures {
    ($($variant:ident $code:literal $label:literal $meaning:literal;)*) => {
        /// Why a request got no reply, or why an application cannot attach.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, thiserror::Error)]
        #[repr(u8)]
        #[non_exhaustive]
        pub enum Failure {
            $(#[doc = $meaning] #[error($meaning)] $variant = $code,)*
        }

        impl Failure {
            /// Every failure. `failure as u8` is its code on the wire.
            pub const ALL: &[Failure] = &[$(Failure::$variant),*];

            /// A short name for programs.
            pub const fn label(self) -> &'static str {
                match self {
                    $(Failure::$variant => $label,)*
                }
            }
        }
    };
}

failures! {
    Busy 1 "busy" "the owner is overloaded or changing; the request was not handled";
    Retry 2 "retry" "no owner was found; the request was not handled";
    TooLarge 3 "too_large" "the key or the payload is over the size limit; the request was not handled";
    NoHandler 4 "no_handler" "the owner has no handler; the request was not handled";
    WrongCluster 5 "wrong_cluster" "the node belongs to another cluster than the pinned one; the request was not handled";
    HandlerTaken 6 "handler_taken" "the node has another handler";
    Moved 7 "moved" "the key has another owner; the request was not handled";
    NoListener 8 "no_listener" "the client that the push is for does not listen any more";
    Forbidden 9 "forbidden" "a client key does not allow this; the request was not handled";
    MailboxFull 16 "mailbox_full" "too many messages wait for that entity; the request was not handled";
    TooManyEntities 17 "too_many_entities" "the owner is at its limit of entities; the request was not handled";
    UnknownKind 18 "unknown_kind" "the owner has no kind of entity for that key; the request was not handled";
    StoreUnavailable 19 "store_unavailable" "the entity could not be loaded from its store; the request was not handled";
    NoEpochs 20 "no_epochs" "a store needs epochs, which an available cluster lacks; the request was not handled";
    LeaseEnded 128 "lease_ended" "the owner lost the key before it could reply; the request may have been handled";
    HandlerFailed 129 "handler_failed" "the handler failed; the request may have been handled";
    Unanswered 130 "unanswered" "the handler did not answer in time; the request may have been handled";
    ReplyTooLarge 131 "reply_too_large" "the request was handled, but its reply is over the size limit";
    OwnerLost 132 "owner_lost" "the owner died before its reply came; the request may have been handled";
    Partial 133 "partial" "the broadcast stopped on its way; only some nodes have handled it";
    CallCycle 144 "call_cycle" "entities waited for each other in a cycle; the request may have been handled";
    SaveFailed 145 "save_failed" "the entity could not be saved to its store; the request may have been handled";
}

impl Failure {
    /// The failure with this code.
    pub fn from_code(code: u8) -> Option<Failure> {
        Failure::ALL.iter().copied().find(|&failure| failure as u8 == code)
    }

    /// Whether a handler may have seen the request. If not, sending it again is safe.
    pub const fn may_have_been_handled(self) -> bool {
        self as u8 >= 128
    }
}
