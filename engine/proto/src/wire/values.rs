//! The bytes of the values that every layer speaks of.

use super::form::{Disk, Form, Wire, fields, via};
use crate::{
    ClusterId, Consistency, Epoch, Id, Incarnation, Keys, Member, Peer, Point, Range, Route,
    Session, Span, Timing, limits::lease::SPANS_MAX,
};

via!(Wire, Disk: Id as [u8; Id::BYTES], |id| id.to_bytes(), |bytes| Some(Id::from_bytes(bytes)));
via!(Wire, Disk: Epoch as u64, |epoch| epoch.0, |number| Some(Epoch(number)));
via!(Wire, Disk: Timing as u64, |timing| timing.lease().as_millis() as u64,
    |millis| Timing::new(std::time::Duration::from_millis(millis)).ok());
via!(Wire, Disk: Session as [u8; 8], |session| session.0.to_le_bytes(),
    |bytes| Some(Session(u64::from_le_bytes(bytes))));
via!(Wire, Disk: ClusterId as [u8; 8], |cluster| cluster.0.to_le_bytes(),
    |bytes| Some(ClusterId(u64::from_le_bytes(bytes))));
via!(Wire, Disk: Incarnation as [u8; 16], |incarnation| incarnation.0.to_le_bytes(),
    |bytes| Some(Incarnation(u128::from_le_bytes(bytes))));
via!(Wire, Disk: Consistency as bool, |&kind| kind == Consistency::Available,
    |is| Some(if is { Consistency::Available } else { Consistency::Exclusive }));

/// One length, and that many bytes of each position. The rest are zero, as twelve mostly are.
struct Shortened<const N: usize>([Id; N]);

impl<M, const N: usize> Form<M> for Shortened<N> {
    fn put(&self, out: &mut Vec<u8>) {
        let all = self.0.map(Id::to_bytes);
        let last = (0..Id::BYTES).rfind(|&at| all.iter().any(|bytes| bytes[at] != 0));
        let length = last.map_or(0, |last| last + 1);
        out.push(length as u8);
        all.iter().for_each(|bytes| out.extend_from_slice(&bytes[..length]));
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        let (length, mut all) = (usize::from(*input.split_off_first()?), [[0; Id::BYTES]; N]);
        for bytes in &mut all {
            bytes.get_mut(..length)?.copy_from_slice(input.split_off(..length)?);
        }
        Some(Shortened(all.map(Id::from_bytes)))
    }
}

via!(Wire, Disk: Point as Shortened<1>, |it| Shortened([it.0]), |Shortened([id])| Some(Point(id)));
via!(Wire: Range as Shortened<2>, |range| Shortened([range.start, range.end]),
    |Shortened([start, end])| Some(Range::new(start, end)));
via!(Wire: Keys as Vec<Range>, |keys| keys.ranges().collect(), |ranges| {
    let spans = ranges.iter().map(|range| Span { first: range.start, last: range.last() });
    let is_sound = ranges.len() <= SPANS_MAX && spans.clone().all(|span| span.first <= span.last);
    is_sound.then(|| Keys::of(spans))
});
fields! { Wire, Open:
    Peer { id, session, address, shards }
    Member { peer, name, range }
    Route { range, peer }
}

fields! { Disk, Fixed:
    Peer { id, session, address, shards }
    Range { start, end }
}
