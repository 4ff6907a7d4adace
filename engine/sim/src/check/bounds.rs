//! Every queue and table stays within its bound.

use ringway_proto::Occupancy;

use super::Breach;
use crate::HostId;

/// Checks the sizes that one host reports.
pub fn check(host: HostId, sizes: impl IntoIterator<Item = Occupancy>) -> Result<(), Breach> {
    match sizes.into_iter().find(|size| size.len > size.bound) {
        Some(Occupancy { name, len, bound }) => {
            Err(Breach::new("bounds", format!("{name} of n{host} holds {len}, over {bound}")))
        }
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn full_passes_and_one_more_fails() {
        let size = |len| Occupancy { name: "spares", len, bound: 64 };
        assert_eq!(check(0, [size(64)]), Ok(()));
        assert!(check(0, [size(1), size(65)]).is_err());
    }
}
