//! An application that follows the epoch recipe loses no acknowledged write.

use ringway_proto::Epoch;

use super::Breach;

/// Checks a value that the store accepts under `epoch` in place of `stored`. Each lists the
/// messages whose writes it includes, and each of those was acknowledged when it was stored.
pub fn check(stored: &[usize], replacement: &[usize], epoch: Epoch) -> Result<(), Breach> {
    let Some(lost) = stored.iter().find(|write| !replacement.contains(write)) else {
        return Ok(());
    };
    let detail = format!("under epoch {epoch}, {replacement:?} overwrites the write of {lost}");
    Err(Breach::new("no write lost", detail))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_from_a_stale_read_fails() {
        assert_eq!(check(&[1, 2], &[1, 2, 3], Epoch(1)), Ok(()));
        assert!(check(&[1, 2], &[1, 3], Epoch(1)).is_err());
    }
}
