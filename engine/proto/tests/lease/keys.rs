//! Sets of keys, against plain membership.

use ringway_proto::{
    Id, Keys, Range,
    wire::form::{decode, encode},
};

#[test]
fn set_operations_agree_with_membership() {
    let mut rng = fastrand::Rng::with_seed(1);
    let middle = Id::from_prefix(1 << 63);
    let near = |id: Id| [id - Id::ONE - Id::ONE, id - Id::ONE, id, id + Id::ONE];
    let points = [near(Id::ZERO), near(middle)].concat();
    let mut draw = || Range::new(points[rng.usize(..8)], points[rng.usize(..8)]);
    for _ in 0..2000 {
        let [a, b, c, d] = [(); 4].map(|()| draw());
        let left = Keys::from(a).without(&b.into());
        let right = Keys::from(c).intersection(&d.into());
        let either = left.union(&right);
        let gaps = Keys::from_iter([b]).gaps_in(a);
        assert_eq!(Keys::from_iter(gaps.clone()), left);
        assert!(gaps.len() <= a.without(b).count(), "{gaps:?} is split at zero");
        for &id in &points {
            assert_eq!(left.contains(id), a.contains(id) && !b.contains(id));
            assert_eq!(right.contains(id), c.contains(id) && d.contains(id));
            assert_eq!(either.contains(id), left.contains(id) || right.contains(id));
        }
        assert_eq!(either.without(&right).union(&right), either, "equal sets compare equal");
        assert_eq!(decode(&encode(&either)), Some(either));
    }
}
