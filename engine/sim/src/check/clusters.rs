//! Which clusters are held to one owner and to rising epochs between them.
//!
//! All are, so that a second founding fails those checks. The one exception is a founder under
//! `--init` that nobody has joined yet: it cannot know of another cluster, and gives way to one.

use ringway_proto::ClusterId;

use crate::HostId;

/// What has been founded.
#[derive(Default)]
pub struct Clusters {
    /// Every cluster so far, with its founder for as long as that is excused.
    known: Vec<(ClusterId, Option<HostId>)>,
    are_all_excused: bool,
}

impl Clusters {
    /// Notes that `host` belongs to `cluster`. The first to do so has founded it.
    pub fn observe(&mut self, cluster: ClusterId, host: HostId, has_init: bool) {
        match self.known.iter_mut().find(|(known, _)| *known == cluster) {
            Some((_, lone)) => *lone = lone.filter(|&founder| founder == host),
            None => self.known.push((cluster, has_init.then_some(host))),
        }
    }

    /// For a script that founds a second cluster on purpose.
    pub fn excuse_all(&mut self) {
        self.are_all_excused = true;
    }

    /// Whether a key of one is the same key in the other.
    pub fn share_keys(&self, a: Option<ClusterId>, b: Option<ClusterId>) -> bool {
        let is_lone = |cluster| {
            self.known.iter().any(|&(known, lone)| Some(known) == cluster && lone.is_some())
        };
        a == b || !(self.are_all_excused || is_lone(a) || is_lone(b))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_founder_under_init_is_excused_and_only_until_it_is_joined() {
        let [old, unasked, ordered] = [1, 2, 3].map(ClusterId);
        let mut clusters = Clusters::default();
        for (cluster, host, has_init) in
            [(old, 0, true), (old, 1, false), (unasked, 0, true), (ordered, 2, false)]
        {
            clusters.observe(cluster, host, has_init);
        }
        clusters.observe(unasked, 0, true);
        assert!(clusters.share_keys(Some(old), Some(ordered)));
        assert!(clusters.share_keys(Some(unasked), Some(unasked)));
        assert!(!clusters.share_keys(Some(old), Some(unasked)));
        clusters.observe(unasked, 3, true);
        assert!(clusters.share_keys(Some(old), Some(unasked)));
    }
}
