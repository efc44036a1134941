//! Ranges of a sorted set. One by score or by name is first turned into one by rank.

use std::ops::Range;

use super::reply_member;
use crate::commands::data::index_range;
use crate::commands::data::prelude::*;
use crate::number;
use crate::value::Sorted;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum By {
    Rank,
    Score,
    Name,
}

/// What a range command has settled, and what it leaves to options.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Open,
    Stored,
    Forwards(By),
    Backwards(By),
}

/// A place between members: just before those equal to a value, or just after them.
#[derive(Clone, Copy)]
enum Bound<'a> {
    Score(f64, bool),
    Name(&'a [u8], bool),
    First,
    Last,
}

impl<'a> Bound<'a> {
    fn parse(word: &'a [u8], by: By, is_upper: bool) -> Result<Self> {
        let score = |word: &[u8]| {
            let score = if word.is_empty() { Some(0.0) } else { number::float(word) };
            score.ok_or(Error::fixed("ERR min or max is not a float"))
        };
        Ok(match (by, word) {
            (By::Score, [b'(', rest @ ..]) => Self::Score(score(rest)?, !is_upper),
            (By::Score, _) => Self::Score(score(word)?, is_upper),
            (_, b"-") => Self::First,
            (_, b"+") => Self::Last,
            (_, [b'(', name @ ..]) => Self::Name(name, !is_upper),
            (_, [b'[', name @ ..]) => Self::Name(name, is_upper),
            _ => fail!("ERR min or max not valid string range item"),
        })
    }

    fn rank(self, sorted: &Sorted) -> usize {
        match self {
            Self::Score(bound, is_after) => {
                sorted.count_scores(|it| it < bound || (is_after && it == bound))
            }
            Self::Name(bound, is_after) => {
                sorted.count_names(|it| if is_after { it <= bound } else { it < bound })
            }
            Self::First => 0,
            Self::Last => sorted.len(),
        }
    }
}

enum Span<'a> {
    Ranks(i64, i64),
    Between(Bound<'a>, Bound<'a>),
}

impl<'a> Span<'a> {
    fn parse(by: By, low: &'a [u8], high: &'a [u8]) -> Result<Self> {
        Ok(match by {
            By::Rank => Self::Ranks(low.integer()?, high.integer()?),
            _ => Self::Between(Bound::parse(low, by, false)?, Bound::parse(high, by, true)?),
        })
    }

    fn ranks(&self, sorted: &Sorted) -> Range<usize> {
        match *self {
            Self::Ranks(start, end) => index_range(start, end, sorted.len()),
            Self::Between(low, high) => {
                let start = low.rank(sorted);
                start..high.rank(sorted).max(start)
            }
        }
    }
}

pub fn count_range(db: &mut Db<'_>, args: Args<'_>, by: By, out: &mut Reply) -> Result {
    let span = Span::parse(by, args[2], args[3])?;
    out.count(db.get(args[1])?.map_or(0, |sorted| span.ranks(sorted).len()));
    Ok(())
}

pub fn remove_range(db: &mut Db<'_>, args: Args<'_>, by: By, out: &mut Reply) -> Result {
    let span = Span::parse(by, args[2], args[3])?;
    let removed = db.edit(args[1], |sorted: &mut Sorted| {
        let ranks = span.ranks(sorted);
        sorted.remove_ranks(ranks.clone());
        ranks.len()
    })?;
    let event = ["zremrangebyrank", "zremrangebyscore", "zremrangebylex"][by as usize];
    if removed > 0 {
        db.changed(args[1], Classes::SORTED, event);
    }
    out.count(removed);
    Ok(())
}

pub fn range(db: &mut Db<'_>, args: Args<'_>, form: Form, out: &mut Reply) -> Result {
    let (mut by, mut backwards) = match form {
        Form::Open | Form::Stored => (None, None),
        Form::Forwards(by) => (Some(by), Some(false)),
        Form::Backwards(by) => (Some(by), Some(true)),
    };
    let (source, mut options) = args[1 + usize::from(form == Form::Stored)..].split_at(3);
    let (mut with_scores, mut offset, mut limit) = (false, 0, -1);
    while let Some(option) = options.split_off_first() {
        match &*option.keyword() {
            b"withscores" if form != Form::Stored => with_scores = true,
            b"limit" => {
                let numbers = options.split_off(..2).ok_or(SYNTAX)?;
                (offset, limit) = (numbers[0].integer()?, numbers[1].integer()?);
            }
            b"rev" if backwards.is_none() => backwards = Some(true),
            b"byscore" if by.is_none() => by = Some(By::Score),
            b"bylex" if by.is_none() => by = Some(By::Name),
            _ => return Err(SYNTAX),
        }
    }
    let (by, backwards) = (by.unwrap_or(By::Rank), backwards == Some(true));
    if limit != -1 && by == By::Rank {
        fail!(
            "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX"
        );
    }
    if with_scores && by == By::Name {
        fail!("ERR syntax error, WITHSCORES not supported in combination with BYLEX");
    }
    let is_swapped = usize::from(backwards && by != By::Rank);
    let span = Span::parse(by, source[1 + is_swapped], source[2 - is_swapped])?;
    let sorted = db.get::<Sorted>(source[0])?.unwrap_or(Sorted::empty());
    let ranks = span.ranks(sorted);
    // A negative offset passes everything, and a negative limit is none.
    let skipped = (offset as usize).min(ranks.len());
    let len = (limit as usize).min(ranks.len() - skipped);
    let ranks = match (by, backwards) {
        (By::Rank, false) => ranks,
        (By::Rank, true) => sorted.len() - ranks.end..sorted.len() - ranks.start,
        (_, false) => ranks.start + skipped..ranks.start + skipped + len,
        (_, true) => ranks.end - skipped - len..ranks.end - skipped,
    };
    if form == Form::Stored {
        let mut result = Sorted::default();
        sorted.visit(ranks, false, |member, score| _ = result.insert(member, score));
        out.count(result.len());
        db.store_result(
            args[1],
            (result.len() > 0).then(|| result.into()),
            Classes::SORTED,
            "zrangestore",
        );
        return Ok(());
    }
    if with_scores {
        out.pairs(ranks.len())
    } else {
        out.array(ranks.len())
    }
    sorted.visit(ranks, backwards, |member, score| reply_member(member, score, with_scores, out));
    Ok(())
}
