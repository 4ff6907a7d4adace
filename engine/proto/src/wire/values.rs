//! The bytes of the values that every layer speaks of.

use super::form::{Disk, Wire, fields, via};
use crate::{
    ClusterId, Consistency, Epoch, Id, Incarnation, Keys, Member, Peer, Point, Range, Route,
    Session, Span, limits::lease::SPANS_MAX,
};

via!(Wire, Disk: Id as [u8; Id::BYTES], |id| id.to_bytes(), |bytes| Some(Id::from_bytes(bytes)));
via!(Wire, Disk: Epoch as u64, |epoch| epoch.0, |number| Some(Epoch(number)));
via!(Wire, Disk: Session as [u8; 8], |session| session.0.to_le_bytes(),
    |bytes| Some(Session(u64::from_le_bytes(bytes))));
via!(Wire, Disk: ClusterId as [u8; 8], |cluster| cluster.0.to_le_bytes(),
    |bytes| Some(ClusterId(u64::from_le_bytes(bytes))));
via!(Wire, Disk: Incarnation as [u8; 16], |incarnation| incarnation.0.to_le_bytes(),
    |bytes| Some(Incarnation(u128::from_le_bytes(bytes))));
via!(Wire, Disk: Consistency as bool, |&kind| kind == Consistency::Available,
    |is| Some(if is { Consistency::Available } else { Consistency::Exclusive }));

via!(Wire: Range as (Point, Point), |range| (Point(range.start), Point(range.end)),
    |(start, end)| Some(Range::new(start.0, end.0)));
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
