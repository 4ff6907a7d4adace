//! Bounds of the load meter, and of the survey that shows its figures.

use std::time::Duration;

/// A shard reports its load no more often than this, in the first turn after.
pub const LOAD_INTERVAL: Duration = Duration::from_secs(1);

/// The least work that a message counts for. Below it, time says more about how warm the caches are
/// than about the key.
pub const MESSAGE_WORK: Duration = Duration::from_micros(5);

/// The share of a shard's time that calls may take beyond that without its being counted. A thread
/// that loses its core during a quick call would otherwise make that key look hot.
pub const FORGIVEN_SHARE: f64 = 0.02;

/// Nothing is forgiven once this part of the calls is slow. They are no strays then, and to take the
/// same off every shard would overstate the differences, so that balancing would overshoot.
pub const STRAY_PART: f64 = 0.25;

/// Such a call takes longer than cold caches can explain.
pub const SLOW_CALL: Duration = Duration::from_micros(100);

/// Samples of one shard in one interval. It aims at three quarters of this.
pub const SAMPLES_MAX: usize = 512;

/// Keys whose names a shard keeps. Any with more than one part in this many of the work is among them.
pub const NAMED_KEYS_MAX: usize = 64;

/// Hot keys that a shard, and then a node, reports.
pub const HOT_KEYS_MAX: usize = 10;

/// A key that was sampled less often may have been so by chance, and is not called hot.
pub const HOT_SAMPLES_MIN: usize = 3;

/// A shard that works for this share of its time is not keeping up.
pub const SATURATED: f64 = 0.9;

/// People are shown the mean of this many intervals.
pub const SHOWN_INTERVALS: usize = 3;

/// Members that a survey asks. Their answers take 12 MiB at the most.
pub const SURVEYED_MAX: usize = 4096;

/// Members that are asked at once. Their answers fit the smallest socket buffer beside the leases'.
pub const SURVEY_BURST: usize = 32;

/// The pause between two such bursts.
pub const SURVEY_PAUSE: Duration = Duration::from_millis(5);

/// How long a survey waits after its last question, before it asks the silent members again.
pub const SURVEY_PATIENCE: Duration = Duration::from_millis(300);

/// How often a member is asked before it counts as silent.
pub const SURVEY_PASSES: u32 = 3;

/// How long the findings are shown again in place of a new survey.
pub const SURVEY_LIFE: Duration = Duration::from_millis(500);
