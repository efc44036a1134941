//! The latest part of the stream of writes, and the history that it belongs to.

use std::collections::VecDeque;

use super::Position;

const BLOCK: usize = 64 << 10;

pub struct Backlog {
    pub id: String,
    /// The history that this one branched from, and at what offset.
    pub former: Option<(String, u64)>,
    /// False until the first replica comes. Until then, writes move no offset.
    pub is_active: bool,
    /// The one that the stream has selected, if every reader is sure to know.
    pub database: Option<usize>,
    /// All but the last are full.
    blocks: VecDeque<Vec<u8>>,
    spare: Option<Vec<u8>>,
    start: u64,
    end: u64,
}

impl Default for Backlog {
    fn default() -> Self {
        let id = crate::machine::random_hex(40);
        Self {
            id,
            former: None,
            is_active: false,
            database: None,
            blocks: VecDeque::new(),
            spare: None,
            start: 0,
            end: 0,
        }
    }
}

impl Backlog {
    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn len(&self) -> u64 {
        self.end - self.start
    }

    pub fn position(&self) -> Option<Position> {
        self.is_active.then(|| Position {
            id: self.id.clone(),
            offset: self.end,
            database: self.database.unwrap_or(0),
        })
    }

    /// Whether a replica that has `offset` bytes of a history can go on from here.
    pub fn continues(&self, id: &[u8], offset: u64) -> bool {
        let is_former = self
            .former
            .as_ref()
            .is_some_and(|former| former.0.as_bytes() == id && offset <= former.1);
        self.is_active
            && (self.id.as_bytes() == id || is_former)
            && (self.start..=self.end).contains(&offset)
    }

    pub fn restart(&mut self, Position { id, offset, database }: Position) {
        *self = Self {
            id,
            is_active: true,
            database: Some(database),
            start: offset,
            end: offset,
            ..Self::default()
        };
    }

    /// Goes on under a new name.
    pub fn branch(&mut self, id: String) {
        self.former = Some((std::mem::replace(&mut self.id, id), self.end));
    }

    pub fn append(&mut self, mut bytes: &[u8]) {
        self.end += bytes.len() as u64;
        while !bytes.is_empty() {
            match self.blocks.back_mut().filter(|block| block.len() < BLOCK) {
                Some(block) => block.extend_from_slice(
                    bytes.split_off(..bytes.len().min(BLOCK - block.len())).unwrap_or_default(),
                ),
                None => self
                    .blocks
                    .push_back(self.spare.take().unwrap_or_else(|| Vec::with_capacity(BLOCK))),
            }
        }
    }

    /// The bytes from `offset` to the end of their block.
    pub fn from(&self, offset: u64) -> &[u8] {
        let index = (offset - self.start) as usize;
        self.blocks.get(index / BLOCK).map_or(&[], |block| &block[index % BLOCK..])
    }

    /// Frees blocks that lie wholly before `offset`.
    pub fn forget_before(&mut self, offset: u64) {
        while self.start + BLOCK as u64 <= offset.min(self.end) {
            self.spare = self.blocks.pop_front();
            self.spare.iter_mut().for_each(Vec::clear);
            self.start += BLOCK as u64;
        }
    }
}
