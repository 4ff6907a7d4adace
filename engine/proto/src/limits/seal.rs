//! Bounds of sealing and of the control link.
