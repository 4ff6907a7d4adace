//! A returning node reconciles its saved table.
