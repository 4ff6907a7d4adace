//! How control messages and stored files become bytes.
//!
//! No type's bytes follow from its definition. Each layout is declared, once for the [`Wire`] and
//! once for the [`Disk`], so a new field does not compile until it has been given a place in both,
//! or been left out. Numbers, options and lists are laid out as in postcard.

use std::{net::SocketAddr, sync::Arc};

/// Between nodes, where releases meet during an upgrade.
pub enum Wire {}

/// In a data directory.
pub enum Disk {}

/// The bytes of a value in the medium `M`.
pub trait Form<M>: Sized {
    /// Appends them.
    fn put(&self, out: &mut Vec<u8>);
    /// Reads them off the front of `input`, unless they are malformed.
    fn take(input: &mut &[u8]) -> Option<Self>;
}

/// The bytes of `value`.
pub fn encode<M>(value: &impl Form<M>) -> Vec<u8> {
    let mut out = Vec::with_capacity(256);
    value.put(&mut out);
    out
}

/// The value that `bytes` start with. What follows it is from a later release.
pub fn decode<M, T: Form<M>>(mut bytes: &[u8]) -> Option<T> {
    T::take(&mut bytes)
}

/// How a reader finds the end of some fields.
pub(crate) enum Framing {
    /// By their length, which goes first. A reader skips the fields that it does not know.
    Open,
    /// By reading them all, so they can grow only at the very end of a message or file.
    Fixed,
}

impl Framing {
    pub fn put(self, out: &mut Vec<u8>, fields: impl FnOnce(&mut Vec<u8>)) {
        let Framing::Open = self else { return fields(out) };
        // Most lengths fit in this one byte, and then nothing has to move.
        let start = out.len();
        out.push(0);
        fields(out);
        match out.len() - start - 1 {
            length @ ..0x80 => out[start] = length as u8,
            length => _ = out.splice(start..=start, encode::<Wire>(&length)),
        }
    }

    pub fn take<T>(self, input: &mut &[u8], fields: fn(&mut &[u8]) -> Option<T>) -> Option<T> {
        let Framing::Open = self else { return fields(input) };
        let length: usize = Form::<Wire>::take(input)?;
        fields(&mut input.split_off(..length)?)
    }
}

/// Lays structs out as the fields named, in that order. `field = default` is one that an earlier
/// release does not write, and `- field` after the braces one that is not written at all.
macro_rules! fields {
    ($medium:ty, $framing:ident: $(
        $name:ident { $($field:ident $(= $default:expr)?),* } $(- $omitted:ident)*
    )*) => {$(
        impl $crate::wire::form::Form<$medium> for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $crate::wire::form::Framing::$framing.put(out, |out| {
                    $($crate::wire::form::Form::<$medium>::put(&self.$field, out);)*
                });
            }
            fn take(input: &mut &[u8]) -> Option<Self> {
                $crate::wire::form::Framing::$framing.take(input, |input| Some($name {
                    $($field: $crate::wire::form::field!($medium, input $(, $default)?),)*
                    $($omitted: Default::default(),)*
                }))
            }
        }
    )*};
}

/// Lays enums out for the wire, as the kind's number and then its fields as in [`fields`].
macro_rules! kinds {
    ($framing:ident: $($name:ident {$(
        $number:literal $kind:ident
        $({ $($field:ident $(= $default:expr)?),* })? $(($($part:ident $(= $absent:expr)?),*))?
    ),* $(,)?})*) => {$(
        #[allow(unused, reason = "not every enum needs all of this")]
        const _: () = {
            use $crate::wire::form::{Form, Framing, Wire, field};
            impl $name {
                /// The name of every kind.
                pub const KINDS: &[&str] = &[$(stringify!($kind)),*];
                /// The name of this kind.
                pub fn kind(&self) -> &'static str {
                    match self { $(Self::$kind { .. } => stringify!($kind),)* }
                }
            }
            impl Form<Wire> for $name {
                fn put(&self, out: &mut Vec<u8>) {
                    match self {$(Self::$kind $({ $($field),* })? $(($($part),*))? => {
                        out.push($number);
                        Framing::$framing.put(out, |out| {
                            $($(Form::<Wire>::put($field, out);)*)?
                            $($(Form::<Wire>::put($part, out);)*)?
                        });
                    })*}
                }
                fn take(input: &mut &[u8]) -> Option<Self> {
                    match input.split_off_first()? {
                        $($number => Framing::$framing.take(input, |input| {
                            $($(let $field = field!(Wire, input $(, $default)?);)*)?
                            $($(let $part = field!(Wire, input $(, $absent)?);)*)?
                            Some(Self::$kind $({ $($field),* })? $(($($part),*))?)
                        }),)*
                        _ => None,
                    }
                }
            }
        };
    )*};
}

macro_rules! field {
    ($medium:ty, $input:ident $(, $default:expr)?) => {
        match $input.is_empty() {
            $(true => $default,)?
            _ => $crate::wire::form::Form::<$medium>::take($input)?,
        }
    };
}

/// Lays a type out as another, with a conversion each way. The one back may refuse.
macro_rules! via {
    ($($medium:ty),+: $name:ty as $other:ty, $to:expr, $from:expr) => {$(
        impl $crate::wire::form::Form<$medium> for $name {
            fn put(&self, out: &mut Vec<u8>) {
                let convert: fn(&Self) -> $other = $to;
                $crate::wire::form::Form::<$medium>::put(&convert(self), out);
            }
            fn take(input: &mut &[u8]) -> Option<Self> {
                let convert: fn($other) -> Option<Self> = $from;
                convert($crate::wire::form::Form::<$medium>::take(input)?)
            }
        }
    )+};
}

pub(crate) use {field, fields, kinds, via};

macro_rules! as_in_postcard {
    ($($name:ty),*) => {$(
        impl<M> Form<M> for $name {
            #[inline]
            fn put(&self, out: &mut Vec<u8>) {
                postcard::to_io(self, out).expect("a vector takes any length");
            }
            #[inline]
            fn take(input: &mut &[u8]) -> Option<Self> {
                let (value, rest) = postcard::take_from_bytes(input).ok()?;
                *input = rest;
                Some(value)
            }
        }
    )*};
}

as_in_postcard!(bool, u8, u16, u32, u64, usize, SocketAddr);

impl<M> Form<M> for crate::Name {
    fn put(&self, out: &mut Vec<u8>) {
        Form::<M>::put(&self.as_str().len(), out);
        out.extend_from_slice(self.as_str().as_bytes());
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        let length: usize = Form::<M>::take(input)?;
        str::from_utf8(input.split_off(..length)?).ok()?.parse().ok()
    }
}

impl<M, const N: usize> Form<M> for [u8; N] {
    fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        input.split_off(..N)?.try_into().ok()
    }
}

impl<M, T: Form<M>> Form<M> for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(self.is_some().into());
        self.iter().for_each(|value| value.put(out));
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        if Form::<M>::take(input)? { T::take(input).map(Some) } else { Some(None) }
    }
}

impl<M, A: Form<M>, B: Form<M>> Form<M> for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        Some((A::take(input)?, B::take(input)?))
    }
}

impl<M, T: Form<M>> Form<M> for Arc<T> {
    fn put(&self, out: &mut Vec<u8>) {
        T::put(self, out);
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        T::take(input).map(Arc::new)
    }
}

macro_rules! lists {
    ($($list:ty),*) => {$(
        impl<M, T: Form<M>> Form<M> for $list {
            fn put(&self, out: &mut Vec<u8>) {
                Form::<M>::put(&self.len(), out);
                self.iter().for_each(|item| item.put(out));
            }
            fn take(input: &mut &[u8]) -> Option<Self> {
                let count: usize = Form::<M>::take(input)?;
                (count <= input.len()).then(|| (0..count).map(|_| T::take(input)).collect())?
            }
        }
    )*};
}

lists!(Vec<T>, Arc<[T]>);

#[cfg(test)]
mod tests {
    use super::*;

    /// One message in two releases. The later has added a field to it, and to each item of its list.
    #[derive(Debug, PartialEq)]
    enum Old {
        Hello { peers: Vec<OldPeer>, last: u8 },
    }
    #[derive(Debug, PartialEq)]
    enum New {
        Hello { peers: Vec<NewPeer>, last: u8, zone: Option<u8> },
    }
    #[derive(Debug, PartialEq)]
    struct OldPeer {
        id: u8,
    }
    #[derive(Debug, PartialEq)]
    struct NewPeer {
        id: u8,
        weight: u32,
    }
    kinds!(Open: Old { 3 Hello { peers, last } } New { 3 Hello { peers, last, zone = None } });
    fields!(Wire, Open: OldPeer { id } NewPeer { id, weight = 1 });
    fields!(Disk, Fixed: NewPeer { id } - weight);

    #[test]
    fn an_old_reader_skips_a_new_field_and_a_new_reader_defaults_it() {
        // Long enough for a length of two bytes, and with something behind it.
        let old = || (Old::Hello { peers: (0..99).map(|id| OldPeer { id }).collect(), last: 7 }, 9);
        let new = |weight, zone| {
            let peers = (0..99).map(|id| NewPeer { id, weight }).collect();
            (New::Hello { peers, last: 7, zone }, 9u8)
        };
        let (from_old, from_new) = (encode::<Wire>(&old()), encode::<Wire>(&new(500, Some(2))));
        assert_eq!(decode::<Wire, (Old, u8)>(&from_new), Some(old()));
        assert_eq!(decode::<Wire, _>(&from_old), Some(new(1, None)));
        assert_eq!(decode::<Wire, _>(&from_new), Some(new(500, Some(2))));
        assert_eq!(encode::<Disk>(&NewPeer { id: 4, weight: 500 }), [4]);
    }

    #[test]
    fn no_other_field_may_be_missing_and_no_new_one_cut_short() {
        for bytes in [&[0][..], &[2, 4, 0x80], &[2, 4]] {
            assert_eq!(decode::<Wire, NewPeer>(bytes), None, "{bytes:?}");
        }
    }
}
