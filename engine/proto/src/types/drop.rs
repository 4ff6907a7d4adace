//! Why a datagram or a message went no further.

macro_rules! reasons {
    ($($variant:ident $label:literal $meaning:literal;)*) => {
        /// Why a datagram or a message was dropped: both the error and the metric label.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, thiserror::Error)]
        // In a `Result`, a narrower error splits the word that it overlays, which stalls the CPU.
        #[repr(usize)]
        #[non_exhaustive]
        pub enum DropReason {
            $(#[doc = $meaning] #[error($meaning)] $variant,)*
        }

        impl DropReason {
            /// Every reason, indexed by `reason as usize`.
            pub const ALL: &[DropReason] = &[$(DropReason::$variant),*];

            /// The `reason` label of `ringway_dropped_total`.
            pub const fn label(self) -> &'static str {
                match self {
                    $(DropReason::$variant => $label,)*
                }
            }
        }
    };
}

reasons! {
    Empty "empty" "the datagram was empty";
    Truncated "truncated" "the datagram ended early";
    Malformed "malformed" "the bytes are not a ringway message";
    TooLarge "too_large" "the datagram or message is over the size limit";
    WrongVersion "wrong_version" "the sender speaks another wire version";
    WrongKey "wrong_key" "the datagram was sealed with a key that this node lacks";
    WrongCipher "wrong_cipher" "a client used AEGIS, and this node takes only AES-GCM";
    BadSeal "bad_seal" "the datagram failed authentication";
    Unsealed "unsealed" "this port takes only sealed datagrams";
    StaleSession "stale_session" "the datagram was sealed for another process";
    Replayed "replayed" "the datagram was seen before";
    WrongCluster "wrong_cluster" "the sender belongs to another cluster";
    Incomplete "incomplete" "part of a split message never arrived";
    NoSession "no_session" "the peer did not answer the handshake";
    ControlQueueFull "control_queue_full" "a control queue was full";
    NoRoute "no_route" "no node is known to own the key";
    HopLimit "hop_limit" "the message was forwarded too often";
    HoldQueueFull "hold_queue_full" "too many messages were waiting for a range to change hands";
    HoldTimeout "hold_timeout" "the key had no owner for too long";
    LeaseEnded "lease_ended" "the lease ended before the reply could leave";
    ShardQueueFull "shard_queue_full" "the queue to the owning shard was full";
    NoHandler "no_handler" "the owner has no handler";
    HandlerFailed "handler_failed" "the handler panicked or gave up";
    Unanswered "unanswered" "the handler did not answer in time";
    StaleAnswer "stale_answer" "the handler answered twice or too late";
    Overloaded "overloaded" "the node shed load";
    KernelBuffer "kernel_buffer" "a socket's receive buffer overflowed";
    XdpRingFull "xdp_ring_full" "an AF_XDP socket's receive ring overflowed";
    BadChecksum "bad_checksum" "a datagram that came by AF_XDP had a wrong IP or UDP checksum";
    SendQueueFull "send_queue_full" "the send queue was full";
    SendFailed "send_failed" "the kernel refused to send the datagram";
    NoKey "no_key" "the gateway found no key in the input";
    NoForwardTarget "no_forward_target" "the owner has nowhere to forward gateway traffic to";
    ServerRefused "server_refused" "nothing listened at the owner's forward-to address";
    GatewayLoop "gateway_loop" "the traffic went round between gateways that forward to each other";
    LostInTransit "lost_in_transit" "gateway traffic that another node sent here never arrived";
    SessionTableFull "session_table_full" "the gateway's session table was full";
    SessionExpired "session_expired" "the reply came after its gateway session had ended";
    WrongSource "wrong_source" "a gateway session's socket heard from another address than its server's";
    Forbidden "forbidden" "the sender's key does not allow this frame";
    Unproved "unproved" "the client has yet to prove its address";
    NoFlow "no_flow" "the client's flow has ended, or there is no room for another";
    NoListener "no_listener" "the client that the push is for does not listen";
    ShuttingDown "shutting_down" "the node stopped before the message could leave";
}

/// A count for each [`DropReason`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DropCounts([u64; DropReason::ALL.len()]);

impl Default for DropCounts {
    fn default() -> DropCounts {
        DropCounts([0; DropReason::ALL.len()])
    }
}

impl DropCounts {
    /// Counts `count` more drops.
    #[inline]
    pub fn add(&mut self, reason: DropReason, count: u64) {
        self.0[reason as usize] += count;
    }

    /// The count for one reason.
    pub fn get(&self, reason: DropReason) -> u64 {
        self.0[reason as usize]
    }

    /// Every reason with its count.
    pub fn iter(&self) -> impl Iterator<Item = (DropReason, u64)> {
        DropReason::ALL.iter().copied().zip(self.0)
    }
}
