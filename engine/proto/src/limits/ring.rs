//! Bounds and intervals of membership.
