//! Who may serve which range, and until when.
