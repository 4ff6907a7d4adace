//! Bounds of the packet routine.
