//! Table and liveness traffic while nodes come and go.
