//! What a key can hold. Each collection has a packed form while it is small.

mod blob;
mod chunks;
mod dict;
mod list;
mod map;
mod packed;
mod ranking;
mod sorted;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use self::list::{End, List};
pub use self::map::{Hash, Set};
pub use self::sorted::Sorted;

/// A value that is not stored in its entry's cell.
#[derive(Clone, Debug)]
pub enum Value {
    /// Shared with replies that are still being sent.
    Text(Arc<Vec<u8>>),
    List(List),
    Set(Set),
    Hash(Hash),
    Sorted(Sorted),
}

/// What a key holds.
#[derive(Clone, Copy, Debug)]
pub enum Content<'a> {
    Text(&'a [u8]),
    Value(&'a Value),
}

/// What a key is to hold.
#[derive(Debug)]
pub enum New<'a> {
    Text(&'a [u8]),
    Value(Value),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Text,
    List,
    Set,
    Hash,
    Sorted,
}

impl Kind {
    /// As `TYPE` gives it.
    pub fn name(self) -> &'static str {
        match self {
            Kind::Text => "string",
            Kind::List => "list",
            Kind::Set => "set",
            Kind::Hash => "hash",
            Kind::Sorted => "zset",
        }
    }
}

/// A value as it once was, fit only for going through its elements.
pub struct Frozen(Value);

impl Frozen {
    pub fn content(&self) -> Content<'_> {
        Content::Value(&self.0)
    }
}

impl Value {
    /// Copies no elements, and so is quick however large the value is.
    pub fn freeze(&self) -> Frozen {
        Frozen(match self {
            Value::Set(Set::Large(dict)) => Set::Large(Box::new(dict.items_only())).into(),
            Value::Hash(Hash::Large(dict)) => Hash::Large(Box::new(dict.items_only())).into(),
            Value::Sorted(sorted) => sorted.items_only().into(),
            other => other.clone(),
        })
    }

    /// Whether it is a collection with no elements.
    pub fn is_empty(&self) -> bool {
        match self {
            Value::Text(_) => false,
            Value::List(list) => list.is_empty(),
            Value::Set(set) => set.is_empty(),
            Value::Hash(hash) => hash.is_empty(),
            Value::Sorted(sorted) => sorted.is_empty(),
        }
    }

    /// The heap bytes that it owns.
    #[inline]
    pub fn footprint(&self) -> usize {
        match self {
            Value::Text(text) => allocated(text.capacity()) + 48,
            Value::List(list) => list.footprint(),
            Value::Set(set) => set.footprint(),
            Value::Hash(hash) => hash.footprint(),
            Value::Sorted(sorted) => sorted.footprint(),
        }
    }
}

impl From<Vec<u8>> for Value {
    fn from(text: Vec<u8>) -> Self {
        Value::Text(Arc::new(text))
    }
}

impl<'a> Content<'a> {
    #[inline(always)]
    pub fn text(self) -> Option<&'a [u8]> {
        match self {
            Content::Text(text) => Some(text),
            Content::Value(Value::Text(text)) => Some(text),
            Content::Value(_) => None,
        }
    }

    #[inline(always)]
    pub fn collection<T: Collection>(self) -> Option<&'a T> {
        match self {
            Content::Text(_) => None,
            Content::Value(value) => T::of(value),
        }
    }

    pub fn kind(self) -> Kind {
        match self {
            Content::Text(_) | Content::Value(Value::Text(_)) => Kind::Text,
            Content::Value(Value::List(_)) => Kind::List,
            Content::Value(Value::Set(_)) => Kind::Set,
            Content::Value(Value::Hash(_)) => Kind::Hash,
            Content::Value(Value::Sorted(_)) => Kind::Sorted,
        }
    }

    /// A copy. Large parts are shared until either side changes them.
    pub fn to_value(self) -> Value {
        match self {
            Content::Text(text) => text.to_vec().into(),
            Content::Value(value) => value.clone(),
        }
    }
}

impl New<'_> {
    #[inline(always)]
    pub fn text(&self) -> Option<&[u8]> {
        match self {
            New::Text(text) => Some(text),
            New::Value(_) => None,
        }
    }
}

/// A value with elements. No key holds an empty one.
pub trait Collection: Default + Into<Value> + 'static {
    fn of(value: &Value) -> Option<&Self>;
    fn of_mut(value: &mut Value) -> Option<&mut Self>;
    fn is_empty(&self) -> bool;
}

macro_rules! collections {
    ($($name:ident),*) => {$(
        impl Collection for $name {
            #[inline(always)]
            fn of(value: &Value) -> Option<&Self> {
                if let Value::$name(inner) = value { Some(inner) } else { None }
            }

            #[inline(always)]
            fn of_mut(value: &mut Value) -> Option<&mut Self> {
                if let Value::$name(inner) = value { Some(inner) } else { None }
            }

            #[inline(always)]
            fn is_empty(&self) -> bool {
                self.len() == 0
            }
        }

        impl From<$name> for Value {
            fn from(inner: $name) -> Self {
                Value::$name(inner)
            }
        }
    )*};
}

collections!(List, Set, Hash, Sorted);

/// What the allocator spends on a block of `bytes`: glibc adds a word, and deals in steps of two.
#[inline]
pub fn allocated(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { (bytes + 8).next_multiple_of(16).max(32) }
}
