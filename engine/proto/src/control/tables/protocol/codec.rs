//! The wire forms of what the tables both keep and send. A new field in one of those types changes
//! no message until it is added here.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use super::{Digest, Life, Listing, News, Region, Role};
use crate::{Id, Name, Peer, Point};

/// Sends `$type` as the `$form` that `$encode` makes, and takes it back unless `$decode` refuses.
macro_rules! travels_as {
    ($type:ty, $form:ty, $encode:expr, $decode:expr) => {
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                let encode: fn(&$type) -> $form = $encode;
                encode(self).serialize(to)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<$type, D::Error> {
                let decode: fn($form) -> Option<$type> = $decode;
                decode(<$form>::deserialize(from)?).ok_or_else(|| Error::custom("no such value"))
            }
        }
    };
}

travels_as!(Digest, [u8; 4], |it| it.0.to_le_bytes(), |it| Some(Digest(u32::from_le_bytes(it))));

travels_as!(Life, [u32; 2], |it| [it.starts, it.returns], |[starts, returns]| {
    Some(Life { starts, returns })
});

// The prefix after a leading one, so that a wide region is a small number.
travels_as!(
    Region,
    u64,
    |it| 1 << it.bits() | it.range().start.prefix().unbounded_shr(u64::BITS - it.bits()),
    |code| {
        let bits = code.checked_ilog2().filter(|&bits| bits <= Region::BITS_MAX)?;
        Some(Region::around(Id::from_prefix(code.unbounded_shl(u64::BITS - bits)), bits))
    }
);

travels_as!(
    Listing,
    (Peer, Name, Point, Life, u32, u8),
    |it| (it.peer, it.name.clone(), it.start, it.life, it.moves, it.role.code()),
    |(peer, name, start, life, moves, role)| {
        Some(Listing { peer, name, start, life, moves, role: Role::from_code(role)? })
    }
);

#[derive(Serialize, Deserialize)]
enum NewsForm {
    Gone(Id, Life),
    Online(Arc<Listing>),
    Moved(Digest, Point, u32),
}

travels_as!(
    News,
    NewsForm,
    |it| match *it {
        News::Gone { id, life } => NewsForm::Gone(id, life),
        News::Online(ref entry) => NewsForm::Online(entry.clone()),
        News::Moved { tag, start, moves } => NewsForm::Moved(tag, start, moves),
    },
    |form| Some(match form {
        NewsForm::Gone(id, life) => News::Gone { id, life },
        NewsForm::Online(entry) => News::Online(entry),
        NewsForm::Moved(tag, start, moves) => News::Moved { tag, start, moves },
    })
);
