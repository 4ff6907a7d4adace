//! State that moves with its key.

mod counter;
mod guard;
mod map;

pub use self::map::StateMap;
pub(crate) use self::{counter::counter, guard::Guarded};
use crate::{Handler, Keeper, Message};

/// A key's state, which travels to the key's next owner as up to 1 MiB of bytes.
///
/// During an upgrade the bytes that one release saves are restored by another.
pub trait State: Sized {
    /// Appends the bytes.
    fn save(&self, out: &mut Vec<u8>);

    /// Reads them. After `None` the key is reported by name, and its state counts as lost.
    fn restore(bytes: &[u8]) -> Option<Self>;
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl State for $number {
            fn save(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_le_bytes());
            }

            fn restore(bytes: &[u8]) -> Option<$number> {
                bytes.try_into().ok().map(<$number>::from_le_bytes)
            }
        }
    )*};
}

numbers!(u64, i64, f64);

impl State for Vec<u8> {
    fn save(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }

    fn restore(bytes: &[u8]) -> Option<Vec<u8>> {
        Some(bytes.into())
    }
}

impl State for String {
    fn save(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.as_bytes());
    }

    fn restore(bytes: &[u8]) -> Option<String> {
        str::from_utf8(bytes).ok().map(String::from)
    }
}

/// A handler with one value for each key, which starts as the default and moves with the key.
///
/// ```
/// use ringway::{Message, Node, stateful};
///
/// let builder = Node::builder().handler(|_shard| {
///     stateful(|count: &mut u64, message: Message| {
///         *count += 1;
///         message.reply(count.to_string());
///     })
/// });
/// ```
///
/// A broadcast is for no key of this node's, so it gets a default value that is not kept. To
/// remove values, write a [`Handler`] around a [`StateMap`].
pub fn stateful<V: State + Default + 'static>(
    handle: impl FnMut(&mut V, Message<'_>) + 'static,
) -> impl Handler {
    Stateful { values: StateMap::new(), handle }
}

struct Stateful<V, F> {
    values: StateMap<V>,
    handle: F,
}

impl<V: State + Default + 'static, F: FnMut(&mut V, Message<'_>) + 'static> Handler
    for Stateful<V, F>
{
    #[inline]
    fn handle(&mut self, message: Message<'_>) {
        match message.is_broadcast() {
            true => (self.handle)(&mut V::default(), message),
            false => {
                (self.handle)(self.values.get_or_insert_with(message.key(), V::default), message)
            }
        }
    }

    fn keeper(&mut self) -> Option<&mut dyn Keeper> {
        Some(&mut self.values)
    }
}
