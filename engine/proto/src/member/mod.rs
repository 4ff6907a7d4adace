//! The ring layer: which keys each node intends to own.
