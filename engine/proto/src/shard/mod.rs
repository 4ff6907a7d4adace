//! The one packet routine: bytes and time in; deliver, forward or drop out.
