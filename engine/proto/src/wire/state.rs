//! The kinds of frame that move state. `docs/internals/state.md` gives the bytes between nodes, and
//! `docs/reference/client-protocol.md` those for applications.

/// Between two shards of different nodes.
pub mod transfer {
    /// A packet of a transfer's stream, from the taker.
    pub const TO_GIVER: u8 = 0x60;
    /// The same from the giver.
    pub const TO_TAKER: u8 = 0x61;
    /// The taker is done with a transfer, or knows of none.
    pub const TAKER_GONE: u8 = 0x62;
    /// The same from the giver.
    pub const GIVER_GONE: u8 = 0x63;

    /// In the stream: which keys the taker wants, as they were under which epoch.
    pub const WANT: u8 = 0x64;
    /// In the stream: one key is needed now.
    pub const FETCH: u8 = 0x65;
    /// In the stream: the giver may send this many more bytes of other keys.
    pub const MORE: u8 = 0x66;
    /// In the stream: a key and its state.
    pub const STATE: u8 = 0x67;
    /// In the stream: the giver has no state for a fetched key, or has sent it already.
    pub const NOTHING: u8 = 0x68;
    /// In the stream: these keys may have had state that is gone.
    pub const LOST: u8 = 0x69;
    /// In the stream: the giver has all of the state, and needs none from an earlier owner.
    pub const READY: u8 = 0x6a;
    /// In the stream: that was all.
    pub const END: u8 = 0x6b;
}

/// In a flow, between a shard and its application.
pub mod application {
    /// The application keeps state, and is still there.
    pub const KEEP: u8 = 0x20;
    /// Answers a [`LIST`].
    pub const KEYS: u8 = 0x21;
    /// Answers a [`GIVE`].
    pub const STATE: u8 = 0x22;
    /// The application could not use a [`RESTORE`].
    pub const UNUSABLE: u8 = 0x23;

    /// The application must drop all state of this shard.
    pub const RESET: u8 = 0xa0;
    /// Asks for some of the keys that have state.
    pub const LIST: u8 = 0xa1;
    /// Asks the application to give a key's state up.
    pub const GIVE: u8 = 0xa2;
    /// A key and its state.
    pub const RESTORE: u8 = 0xa3;
    /// A key's state is stale.
    pub const FORGET: u8 = 0xa4;
    /// Whether the keys of the deliveries that follow may have had state that is gone.
    pub const LOST: u8 = 0xa5;
    /// The keys that may act by themselves.
    pub const LIVE: u8 = 0xa6;
    /// The shard needs nothing more from an application that has detached or been displaced.
    pub const RELEASED: u8 = 0xa7;

    /// What a [`STATE`] says of its key.
    pub mod status {
        /// It has no state.
        pub const NOTHING: u8 = 0;
        /// Its state follows.
        pub const GIVEN: u8 = 1;
        /// Its state could not be saved.
        pub const FAILED: u8 = 2;
        /// Its state is over the limit.
        pub const TOO_LARGE: u8 = 3;
    }
}
