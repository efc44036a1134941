//! A byte string that needs no allocation while it is short.

use std::ops::Deref;

use super::allocated;

const INLINE: usize = 22;

#[derive(Clone, Debug)]
pub enum Blob {
    Inline(u8, [u8; INLINE]),
    Heap(Box<[u8]>),
}

impl Blob {
    #[inline]
    pub fn new(bytes: &[u8]) -> Self {
        if bytes.len() > INLINE {
            return Self::Heap(bytes.into());
        }
        let mut inline = [0; INLINE];
        inline[..bytes.len()].copy_from_slice(bytes);
        Self::Inline(bytes.len() as u8, inline)
    }

    #[inline]
    pub fn footprint(&self) -> usize {
        match self {
            Self::Inline(..) => 0,
            Self::Heap(bytes) => allocated(bytes.len()),
        }
    }
}

impl Deref for Blob {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline(len, bytes) => &bytes[..usize::from(*len)],
            Self::Heap(bytes) => bytes,
        }
    }
}
