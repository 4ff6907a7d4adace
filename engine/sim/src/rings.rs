//! The real protocol builds rotated rings.
